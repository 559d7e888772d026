//! What has been seen of a Job, and the result that follows from it.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use polydra_api::classes::record::Record;
use serde_json::Value;

use super::figures;
use super::stored::{Outcome, Run};
use crate::files::{items, text};

/// Pods and records stay here when the cluster has dropped them.
#[derive(Default)]
pub struct Seen {
    pub job: Value,
    /// These three go by the object's name.
    pub pods: BTreeMap<String, Value>,
    pub records: BTreeMap<String, Record>,
    pub warnings: BTreeMap<String, String>,
}

impl Seen {
    /// A condition of the Job, if it is true.
    pub fn condition(&self, kind: &str) -> Option<&Value> {
        let all = items(&self.job, "/status/conditions");
        all.iter().find(|own| text(own, "/type") == kind && text(own, "/status") == "True")
    }

    fn in_phase(&self, phase: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.pods.iter().filter(move |(_, pod)| text(pod, "/status/phase") == phase)
    }

    /// A pod that succeeded and has no record yet.
    pub fn unrecorded(&self) -> Option<&String> {
        self.in_phase("Succeeded")
            .map(|(name, _)| name)
            .find(|name| !self.records.contains_key(*name))
    }

    /// One line on where it stands.
    pub fn state(&self) -> String {
        let count = |phase: &str| {
            let count = self.in_phase(phase).count();
            (count > 0).then(|| format!("{count} {}", phase.to_lowercase()))
        };
        let counts = ["Pending", "Running", "Succeeded", "Failed"].into_iter().filter_map(count);
        let (state, waiting) = match self.pods.len() {
            0 => ("no pod yet".into(), Some(text(&self.job, "/metadata/name"))),
            _ => (
                Vec::from_iter(counts).join(", "),
                self.in_phase("Pending").next().map(|own| &**own.0),
            ),
        };
        match waiting.and_then(|name| self.warnings.get(name)) {
            Some(why) => format!("{state}: {why}"),
            None => state,
        }
    }

    pub fn fill(&self, run: &mut Run, container: &str) {
        let end = |pod| {
            let all = items(pod, "/status/containerStatuses");
            all.iter().find(|own| text(own, "/name") == container)?.pointer("/state/terminated")
        };
        let seconds = |end| {
            let time = |path| text(end, path).parse().ok().map(Timestamp::as_second);
            Some(time("/finishedAt")? - time("/startedAt")?)
        };
        run.seconds = self.pods.values().filter_map(end).filter_map(seconds).max().unwrap_or(0);
        run.records = self.records.values().cloned().collect();
        let ends = |phase| self.in_phase(phase).filter_map(|(_, pod)| end(pod));
        (run.result, run.message) = if let Some(failure) = self.condition("Failed") {
            let code = ends("Failed").find_map(|end| end.get("exitCode"));
            let why = code.map(|code| format!("{container} exited with {code}"));
            (Outcome::Failed, why.unwrap_or_else(|| text(failure, "/message").into()))
        } else if self.condition("Complete").is_none() {
            (Outcome::Failed, format!("timed out with {}", self.state()))
        } else {
            let read = figures::add(run, ends("Succeeded").map(|end| text(end, "/message")));
            match read.err().or_else(|| self.gap(run)) {
                Some(gap) => (Outcome::Incomplete, gap),
                None => (Outcome::Passed, String::new()),
            }
        };
    }

    /// Why the records do not show that the run had the devices that it was meant to test.
    fn gap(&self, run: &Run) -> Option<String> {
        if self.unrecorded().is_some() || self.in_phase("Succeeded").next().is_none() {
            return Some("a pod has no allocation record; is the controller running?".into());
        }
        self.in_phase("Succeeded").find_map(|(pod, _)| {
            let record = self.records.get(pod)?;
            if !record.missing.is_empty() {
                return Some(format!("the record of {pod} lacks {}", record.missing.join("; ")));
            }
            let devices = record.devices.iter();
            let had = devices.filter(|own| own.implementation == run.implementation).count();
            (had != run.count as usize).then(|| {
                format!("{pod} had {had} devices of {}, not {}", run.implementation, run.count)
            })
        })
    }
}
