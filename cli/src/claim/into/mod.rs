//! `polydra claim --into`: adds a request to the workloads of a file, and keeps the rest of its
//! text. Nothing is printed unless all of them can take it.

mod edit;
mod target;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use polydra_api::placement::Request;

use super::args::Args;
use super::plan::Plan;
use crate::files;
use crate::manifest::{Pod, edit_objects, is_queued, lists_images};
use crate::terminal::warn;
use crate::yaml::{Source, Value};
use edit::Editor;
use target::Limit;

/// A file, and what its pods say about the request.
pub struct Workloads {
    name: String,
    source: Source,
    has_limits: bool,
    /// The role of each pod, and the name of each object that has only one.
    roles: BTreeSet<String>,
    /// The counts of the limits that the claim replaces.
    counts: BTreeSet<Option<u32>>,
    /// The runtimes of those limits, for the containers that have only one image.
    runtimes: BTreeSet<&'static str>,
    /// Whether Kueue admits any of the pods that get devices.
    pub is_queued: bool,
}

impl Workloads {
    pub fn read(path: &Path, args: &Args) -> Result<Self> {
        let name = files::name(path);
        let source = files::read_text(path).and_then(|text| Source::new(&text));
        let source = source.with_context(|| name.clone())?;
        let (mut has_limits, mut roles) = (false, BTreeSet::new());
        for_each_object(&source, |object, kind| {
            let pods = Pod::all(object, kind);
            has_limits |= pods.iter().any(|pod| !Limit::all(pod.spec(object)).is_empty());
            let name = object.text_at(&["metadata", "name"]).filter(|_| pods.len() == 1);
            roles.extend(pods.into_iter().map(|pod| pod.role).chain(name.map(str::to_lowercase)));
        });
        let (mut counts, mut runtimes, mut queued) = (BTreeSet::new(), BTreeSet::new(), false);
        for_each_object(&source, |object, kind| {
            // An error is reported with its line when the file is edited.
            for target in target::find(object, kind, args, has_limits).unwrap_or_default() {
                queued |= is_queued(object, &target.pod);
                let largest = target.earlier.iter().max_by_key(|limit| limit.count);
                counts.extend(target.limit.as_ref().or(largest).map(|limit| limit.count));
                for limit in target.limit.iter().chain(&target.earlier) {
                    if !lists_images(object, &target.pod, limit.container) {
                        runtimes.extend(limit.offer().map(|offer| offer.runtime()));
                    }
                }
            }
        });
        Ok(Self { name, source, has_limits, roles, counts, runtimes, is_queued: queued })
    }

    /// How many devices the pods have asked for so far, or 1 if they ask for none.
    pub fn count(&self) -> Result<u32> {
        match Vec::from_iter(&self.counts).as_slice() {
            [] => Ok(1),
            [Some(count)] => Ok(*count),
            _ => bail!(
                "{}: its limits do not agree on one whole number; give --count, choose the pods \
                 with --role, or use polydra convert --class",
                self.name
            ),
        }
    }

    /// Keeps a request that names no hardware to the runtime that the pods' images are built for.
    pub fn keep_runtime(&self, request: &mut Request) -> Result<()> {
        let limits = &mut request.limits;
        let is_limited = limits.attributes().any(|(name, _)| name != "partition");
        match Vec::from_iter(&self.runtimes).as_slice() {
            _ if is_limited || limits.implementation.is_some() => {}
            [] => {}
            [runtime] => {
                warn(&format!(
                    "the request is limited to the runtime {runtime}, like the limit that it \
                     replaces. To use the class's other hardware, give the image as \
                     BY-ACCELERATOR, and list one for each in the annotation \
                     image.polydra.dev/CONTAINER"
                ));
                limits.runtime = Some((**runtime).into());
            }
            _ => bail!(
                "{}: its limits are for different runtimes; choose the pods with --role, or use \
                 polydra convert --class",
                self.name
            ),
        }
        Ok(())
    }

    /// The file's text with the claim added. Without a `template` name, the controller makes it.
    pub fn render(&self, args: &Args, plan: &Plan, template: Option<&str>) -> Result<String> {
        let name = &self.name;
        let mut editor = Editor::new(args, plan, template, self.has_limits);
        let edited = self.source.edit(|document, notes| {
            let mut value = document.value().clone();
            let templates =
                edit_objects(&mut value, &mut |object, kind| editor.edit(object, kind, notes));
            document.edited(&value, &templates)
        });
        edited.report(name, "error");
        ensure!(!edited.has_errors(), "{name}: the claim cannot be added");
        ensure!(!self.roles.is_empty(), "{name}: it has no Pod, and nothing with a pod template");
        if let Some(role) = args.role.iter().find(|role| !self.roles.contains(&role.to_lowercase()))
        {
            let roles = Vec::from_iter(self.roles.iter().map(String::as_str)).join(", ");
            bail!("{name}: it has no role {role}; it has [{roles}]");
        }
        Ok(edited.text)
    }
}

fn for_each_object(source: &Source, mut visit: impl FnMut(&Value, &str)) {
    for mut document in source.values() {
        edit_objects(&mut document, &mut |object, kind| {
            visit(object, kind);
            Vec::new()
        });
    }
}
