//! What has been observed of a Job and its pods, and the result that follows from it.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use polydra_api::acceptance::{Outcome, RunSpec};
use polydra_api::classes::record::Record;
use serde_json::Value;

use super::figures::{self, FiguresError};
use crate::json::{items, text};

/// The latest that is known of each object. Pods and records stay here after the cluster has
/// dropped them.
#[derive(Default)]
pub struct Observed {
    pub job: Value,
    /// The Job's pods, by name.
    pub pods: BTreeMap<String, Value>,
    /// The allocation record of each pod, by the pod's name.
    pub records: BTreeMap<String, Record>,
    /// The message of the latest warning event, by the name of the pod or the Job.
    pub warnings: BTreeMap<String, String>,
}

/// Why a Job that succeeded does not count as passed.
#[derive(Debug, thiserror::Error)]
enum Incomplete {
    #[error(transparent)]
    Figures(#[from] FiguresError),
    #[error("a pod has no allocation record; is the controller running?")]
    NoRecord,
    #[error("the record of {pod} lacks {}", missing.join("; "))]
    PartialRecord { pod: String, missing: Vec<String> },
    #[error("{pod} had {had} devices of {implementation}, not {wanted}")]
    WrongDevices { pod: String, had: usize, implementation: String, wanted: u32 },
}

impl Observed {
    /// The Job's condition of this type, if it is true.
    pub fn condition(&self, kind: &str) -> Option<&Value> {
        let mut conditions = items(&self.job, "/status/conditions").iter();
        conditions.find(|condition| {
            text(condition, "/type") == kind && text(condition, "/status") == "True"
        })
    }

    fn in_phase(&self, phase: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.pods.iter().filter(move |(_, pod)| text(pod, "/status/phase") == phase)
    }

    /// Whether a pod has succeeded and has no allocation record yet.
    pub fn lacks_a_record(&self) -> bool {
        self.in_phase("Succeeded").any(|(name, _)| !self.records.contains_key(name))
    }

    /// One line that says how far the Job has come, and what it waits for.
    pub fn state(&self) -> String {
        let count = |phase: &str| {
            let count = self.in_phase(phase).count();
            (count > 0).then(|| format!("{count} {}", phase.to_lowercase()))
        };
        let counts = ["Pending", "Running", "Succeeded", "Failed"].into_iter().filter_map(count);
        let (state, waiting) = if self.pods.is_empty() {
            ("no pod yet".into(), Some(text(&self.job, "/metadata/name")))
        } else {
            let pending = self.in_phase("Pending").next().map(|(name, _)| name.as_str());
            (Vec::from_iter(counts).join(", "), pending)
        };
        match waiting.and_then(|name| self.warnings.get(name)) {
            Some(warning) => format!("{state}: {warning}"),
            None => state,
        }
    }

    /// Writes the result into `run`. `container` is the one that had the devices.
    pub fn fill(&self, run: &mut RunSpec, container: &str) {
        let terminated = |pod| {
            let mut statuses = items(pod, "/status/containerStatuses").iter();
            statuses.find(|status| text(status, "/name") == container)?.pointer("/state/terminated")
        };
        let seconds = |state| {
            let time = |path| text(state, path).parse().ok().map(Timestamp::as_second);
            Some(time("/finishedAt")? - time("/startedAt")?)
        };
        let durations = self.pods.values().filter_map(terminated).filter_map(seconds);
        run.seconds = durations.max().unwrap_or(0);
        run.records = self.records.values().cloned().collect();
        let ended_as = |phase| self.in_phase(phase).filter_map(|(_, pod)| terminated(pod));
        (run.result, run.message) = if let Some(failure) = self.condition("Failed") {
            let code = ended_as("Failed").find_map(|state| state.get("exitCode"));
            let cause = code.map(|code| format!("{container} exited with {code}"));
            (Outcome::Failed, cause.unwrap_or_else(|| text(failure, "/message").into()))
        } else if self.condition("Complete").is_none() {
            (Outcome::Failed, format!("timed out with {}", self.state()))
        } else {
            let messages = ended_as("Succeeded").map(|state| text(state, "/message"));
            let added = figures::add(run, messages).map_err(Incomplete::from);
            match added.and_then(|()| self.check_records(run)) {
                Ok(()) => (Outcome::Passed, String::new()),
                Err(incomplete) => (Outcome::Incomplete, incomplete.to_string()),
            }
        };
    }

    /// Checks that the records show that the run had the devices that it was meant to test.
    fn check_records(&self, run: &RunSpec) -> Result<(), Incomplete> {
        if self.lacks_a_record() || self.in_phase("Succeeded").next().is_none() {
            return Err(Incomplete::NoRecord);
        }
        for (pod, _) in self.in_phase("Succeeded") {
            let record = self.records.get(pod).ok_or(Incomplete::NoRecord)?;
            let (pod, implementation) = (pod.clone(), run.implementation.clone());
            if !record.missing.is_empty() {
                return Err(Incomplete::PartialRecord { pod, missing: record.missing.clone() });
            }
            let devices = record.devices.iter();
            let had = devices.filter(|device| device.implementation == implementation).count();
            if had != run.count as usize {
                return Err(Incomplete::WrongDevices {
                    pod,
                    had,
                    implementation,
                    wanted: run.count,
                });
            }
        }
        Ok(())
    }
}
