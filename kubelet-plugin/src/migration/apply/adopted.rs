//! Keeps the CDI names of a vendor's plugin resolvable for the pods that the plugin admitted.
//!
//! The kubelet replays those names whenever such a container restarts, and the plugin may have
//! deleted its CDI spec when it left. We define the names with our own container edits and not with
//! a copy of the vendor's, whose device numbers a reboot would outdate.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use polydra_ledger::digest;
use polydra_model::host::entry_names;
use serde::Deserialize;
use tokio::time::Instant;

use crate::args::Args;
use crate::device_plugin::allocations::Snapshot;
use crate::engine::Engine;
use crate::engine::cdi::{Device, Spec, write_spec_file};
use crate::state::serving::{Role, Serving};
use crate::state::tasks::blocking;

/// The start of the name of every spec file that Polydra writes.
const POLYDRA_PREFIX: &str = "polydra.dev-";
/// The start of the names of this module's spec files.
const ADOPTED_PREFIX: &str = "polydra.dev-adopted-";
/// How often unchanged specs are built again, to follow changes on the host.
const REBUILD_INTERVAL: Duration = Duration::from_secs(15);

/// The devices that each fully qualified CDI name stands for.
type Names = BTreeMap<String, BTreeSet<String>>;

/// Writes one spec file for each adopted name.
pub struct AdoptedNames {
    /// The CDI directory that we write to.
    dir: PathBuf,
    /// The CDI directory for specs that an admin installs.
    static_dir: PathBuf,
    engine: Arc<Engine>,
    last_write: Option<LastWrite>,
}

struct LastWrite {
    time: Instant,
    names: Names,
    /// Our files, as they were after the write.
    files: Vec<String>,
    problem: Option<String>,
}

impl AdoptedNames {
    pub fn new(args: &Args, engine: Arc<Engine>) -> Self {
        let static_dir = args.node_root().path("/etc/cdi");
        Self { dir: args.cdi_dir.clone(), static_dir, engine, last_write: None }
    }

    /// Brings the files up to date. Returns a message for the node's problems if that has failed.
    pub async fn update(&mut self, snapshot: &Snapshot, serving: &Serving) -> Option<String> {
        // An incomplete snapshot may lack a pod that still needs its names.
        if snapshot.is_complete() {
            self.write_if_due(snapshot, serving).await;
        }
        self.last_write.as_ref()?.problem.clone()
    }

    async fn write_if_due(&mut self, snapshot: &Snapshot, serving: &Serving) {
        let files = self.files().await;
        let mut names = replayed_names(snapshot);
        if !names.is_empty() {
            let served = served_names(snapshot, serving);
            let (dir, static_dir) = (self.dir.clone(), self.static_dir.clone());
            names = blocking(move || names_to_adopt(names, &served, &dir, &static_dir)).await;
        }
        let is_current = self.last_write.as_ref().is_some_and(|last| {
            last.names == names && last.files == files && last.time.elapsed() < REBUILD_INTERVAL
        });
        if !is_current {
            let problem = self.write(&names, files).await.err().as_ref().map(problem);
            let files = self.files().await;
            self.last_write = Some(LastWrite { time: Instant::now(), names, files, problem });
        }
    }

    async fn files(&self) -> Vec<String> {
        let dir = self.dir.clone();
        let mut files = blocking(move || entry_names(&dir)).await;
        files.retain(|file| file.starts_with(ADOPTED_PREFIX));
        files
    }

    /// Writes a file for each name, and removes the rest of the `stale` files. A name whose edits
    /// cannot be built is removed too, and does not hold up the others.
    async fn write(&self, names: &Names, mut stale: Vec<String>) -> Result<()> {
        let mut outcome = Ok(());
        for (qualified, devices) in names {
            let Some((kind, name)) = qualified.split_once('=') else { continue };
            let devices = Vec::from_iter(devices.iter().cloned());
            let container_edits = match self.engine.edits_for_holder(&devices).await {
                Ok(edits) => edits,
                Err(error) => {
                    outcome = Err(error.into());
                    continue;
                }
            };
            let device = Device { name: name.into(), container_edits };
            let spec = Spec::new(vec![device], Vec::new()).of_kind(kind);
            let file = format!("{ADOPTED_PREFIX}{}.json", digest([qualified]));
            let path = self.dir.join(&file);
            blocking(move || write_spec_file(&path, &spec)).await?;
            stale.retain(|stale_file| *stale_file != file);
        }
        let stale: Vec<_> = stale.iter().map(|file| self.dir.join(file)).collect();
        blocking(move || stale.iter().try_for_each(fs::remove_file)).await?;
        outcome
    }
}

fn problem(error: &anyhow::Error) -> String {
    format!("a container that the vendor's plugin admitted could not restart: {error:#}")
}

/// Returns the names that the kubelet would replay from other plugins' responses.
///
/// A name that several containers replay may stand only for the devices that all of them have. A
/// name whose devices are unknown must not resolve, or its container would start without them.
fn replayed_names(snapshot: &Snapshot) -> Names {
    let mut names = Names::new();
    for resolved in snapshot.foreign_assignments().filter(|resolved| !resolved.devices.is_empty()) {
        for name in &resolved.assignment.admission.cdi_devices {
            let devices = names.entry(name.clone()).or_insert_with(|| resolved.devices.clone());
            devices.retain(|device| resolved.devices.contains(device));
        }
    }
    names
}

/// Returns the replayed names that involve a device of a family which Polydra has taken over.
fn served_names(snapshot: &Snapshot, serving: &Serving) -> BTreeSet<String> {
    let is_served = |device: &String| serving.role_of(device).is_some_and(|role| role != Role::Off);
    (snapshot.foreign_assignments())
        .filter(|resolved| resolved.devices.iter().any(is_served))
        .flat_map(|resolved| resolved.assignment.admission.cdi_devices.clone())
        .collect()
}

/// Keeps the names that nobody else defines, and that are `served` or were adopted before a
/// hand-back. A name that two files of one directory define resolves to neither. This blocks.
fn names_to_adopt(
    mut names: Names,
    served: &BTreeSet<String>,
    dir: &Path,
    static_dir: &Path,
) -> Names {
    let is_foreign = |file: &str| !file.starts_with(POLYDRA_PREFIX);
    let foreign = &defined_names(dir, is_foreign) | &defined_names(static_dir, is_foreign);
    let adopted = defined_names(dir, |file| file.starts_with(ADOPTED_PREFIX));
    names.retain(|name, _| {
        !foreign.contains(name) && (served.contains(name) || adopted.contains(name))
    });
    names
}

/// The part of a CDI spec that gives its devices their names.
#[derive(Deserialize)]
struct SpecNames {
    kind: String,
    devices: Vec<DeviceName>,
}

#[derive(Deserialize)]
struct DeviceName {
    name: String,
}

/// Returns the fully qualified names in those spec files of `dir` whose file name `counts`. A file
/// that cannot be read defines nothing for the runtime either. This blocks.
fn defined_names(dir: &Path, counts: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let is_spec =
        |file: &String| counts(file) && (file.ends_with(".json") || file.ends_with(".yaml"));
    // JSON is YAML, so one parser reads both.
    let read = |file: &str| anyhow::Ok(serde_saphyr::from_slice(&fs::read(dir.join(file))?)?);
    let mut names = BTreeSet::new();
    for file in entry_names(dir).into_iter().filter(is_spec) {
        match read(&file) {
            Ok(SpecNames { kind, devices }) => {
                names.extend(devices.iter().map(|device| format!("{kind}={}", device.name)));
            }
            Err(error) => tracing::debug!(file, %error, "cannot read a CDI spec"),
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_from_json_and_yaml_alike() {
        let dir = tempfile::tempdir().unwrap();
        for (file, content) in [
            ("a.json", r#"{"kind":"acme.com\/a","devices":[{"name":"0","containerEdits":{}}]}"#),
            (
                "b.json",
                "{\n\t\"kind\":\t\"acme.com/b\",\n\t\"devices\": [\n\t\t{\"name\": \"x\"}]\n}",
            ),
            ("c.yaml", "---\nkind: acme.com/c\ndevices:\n- name: 0\n- name: all\n"),
            ("damaged.json", r#"{"kind":"acme.com/d","devices":[{"name""#),
            ("other.txt", "kind: acme.com/e\ndevices: [{name: x}]"),
        ] {
            fs::write(dir.path().join(file), content).unwrap();
        }
        assert_eq!(
            Vec::from_iter(defined_names(dir.path(), |_| true)),
            ["acme.com/a=0", "acme.com/b=x", "acme.com/c=0", "acme.com/c=all"]
        );
    }

    #[test]
    fn a_name_is_adopted_only_while_nobody_else_defines_it() {
        let [dir, static_dir] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let define = |dir: &Path, file: &str, name: &str| {
            fs::write(dir.join(file), format!("kind: a\ndevices: [{{name: {name}}}]")).unwrap();
        };
        define(dir.path(), "vendor.yaml", "dynamic");
        define(static_dir.path(), "vendor.yaml", "static");
        define(dir.path(), "polydra.dev-adopted-1.json", "handed-back");
        let served = ["a=dynamic", "a=static", "a=served"].map(String::from);
        let all = served.iter().cloned().chain(["a=handed-back".into(), "a=vendors".into()]);
        let all = all.map(|name| (name, BTreeSet::new())).collect();
        let adopted = names_to_adopt(all, &served.into(), dir.path(), static_dir.path());
        assert_eq!(Vec::from_iter(adopted.into_keys()), ["a=handed-back", "a=served"]);
    }
}
