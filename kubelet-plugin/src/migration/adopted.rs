//! Keeps the CDI names of a vendor's plugin resolvable for the pods that it admitted. A container
//! that restarts replays them, and the plugin may have taken its spec with it.
//!
//! They get our own edits and not a copy of the vendor's, whose device numbers a reboot outdates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_model::host::entry_names;
use serde_json::Value;
use tokio::time::Instant;

use crate::args::Args;
use crate::device_plugin::holding::Survey;
use crate::engine::Engine;
use crate::engine::cdi::{ContainerEdits, Device, Spec, write_spec_file};
use crate::state::serving::{Role, Serving};
use polydra_ledger::digest;

const OURS: &str = "polydra.dev-";
const PREFIX: &str = "polydra.dev-adopted-";
const REBUILD: Duration = Duration::from_secs(15);

/// Each qualified name, with the devices that it stands for.
type Names = BTreeMap<String, BTreeSet<String>>;

pub struct Adopted {
    dir: PathBuf,
    static_dir: PathBuf,
    engine: Arc<Engine>,
    /// What was written, as which files, and what went wrong.
    last: Option<(Instant, Names, Vec<String>, Option<String>)>,
}

impl Adopted {
    pub fn new(args: &Args, engine: Arc<Engine>) -> Self {
        Self {
            dir: args.cdi_dir.clone(),
            static_dir: args.node_root().path("/etc/cdi"),
            engine,
            last: None,
        }
    }

    /// Returns any problem.
    pub async fn keep(&mut self, survey: &Survey, serving: &Serving) -> Option<String> {
        let files = self.files();
        let mut names = replayed(survey);
        if !names.is_empty() {
            // One name in two files of a directory resolves to neither.
            let is_theirs = |file: &str| !file.starts_with(OURS);
            let (theirs, kept) = (
                defined(&self.dir, is_theirs),
                defined(&self.dir, |file| file.starts_with(PREFIX)),
            );
            let fixed = defined(&self.static_dir, is_theirs);
            let is_served =
                |device: &String| serving.role_of(device).is_some_and(|role| role != Role::Off);
            let served: BTreeSet<_> = (survey.foreign())
                .filter(|(_, devices)| devices.iter().any(is_served))
                .flat_map(|(own, _)| &own.admission.cdi_devices)
                .collect();
            names.retain(|name, _| {
                !theirs.contains(name)
                    && !fixed.contains(name)
                    && (served.contains(name) || kept.contains(name))
            });
        }
        let is_current = self.last.as_ref().is_some_and(|(time, written, as_files, _)| {
            (written, as_files) == (&names, &files) && time.elapsed() < REBUILD
        });
        if !is_current && survey.gaps.is_empty() {
            let problem = self.write(&names, files).await.err();
            let problem = problem.map(|error| {
                format!(
                    "a container that the vendor's plugin admitted could not restart: {error:#}"
                )
            });
            self.last = Some((Instant::now(), names, self.files(), problem));
        }
        self.last.as_ref()?.3.clone()
    }

    fn files(&self) -> Vec<String> {
        entry_names(&self.dir).into_iter().filter(|name| name.starts_with(PREFIX)).collect()
    }

    /// A name that cannot be built is withdrawn, and costs no other.
    async fn write(&self, names: &Names, mut stale: Vec<String>) -> Result<()> {
        let mut outcome = Ok(());
        for (qualified, devices) in names {
            let Some((kind, name)) = qualified.split_once('=') else { continue };
            let container_edits: ContainerEdits = match self
                .engine
                .edits_for_holder(&Vec::from_iter(devices.iter().cloned()))
                .await
            {
                Ok(edits) => edits,
                Err(error) => {
                    outcome = Err(error.into());
                    continue;
                }
            };
            let spec = Spec::new(vec![Device { name: name.into(), container_edits }], Vec::new())
                .of_kind(kind);
            let file = format!("{PREFIX}{}.json", digest([qualified]));
            write_spec_file(&self.dir.join(&file), &spec)?;
            stale.retain(|name| *name != file);
        }
        stale.iter().try_for_each(|name| fs::remove_file(self.dir.join(name)))?;
        outcome
    }
}

/// A name that several containers replay may stand only for what each of them has. One whose
/// devices are unknown must not resolve, or its container would start without them.
fn replayed(survey: &Survey) -> Names {
    let mut names = Names::new();
    for (assignment, devices) in survey.foreign().filter(|(_, devices)| !devices.is_empty()) {
        for name in &assignment.admission.cdi_devices {
            names
                .entry(name.clone())
                .or_insert_with(|| devices.clone())
                .retain(|own| devices.contains(own));
        }
    }
    names
}

fn defined(dir: &Path, counts: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let is_spec =
        |file: &String| counts(file) && (file.ends_with(".json") || file.ends_with(".yaml"));
    let mut names = BTreeSet::new();
    for file in entry_names(dir).into_iter().filter(is_spec) {
        let bytes = fs::read(dir.join(file)).unwrap_or_default();
        let spec: Value = serde_json::from_slice(&bytes)
            .or_else(|_| serde_saphyr::from_slice(&bytes))
            .unwrap_or_default();
        let kind = spec.get("kind").and_then(Value::as_str).unwrap_or_default();
        for name in spec
            .get("devices")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(|device| device.get("name"))
        {
            names.insert(format!(
                "{kind}={}",
                name.as_str().map_or_else(|| name.to_string(), str::to_owned)
            ));
        }
    }
    names
}
