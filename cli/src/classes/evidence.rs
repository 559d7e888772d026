//! Finds the runs that a promotion can rest on.

use std::collections::BTreeSet;
use std::fmt;

use polydra_api::acceptance::Outcome;
use polydra_api::classes::record::DeviceRecord;
use polydra_api::classes::{Attributes, Check, Implementation, Spec};
use polydra_model::{Value, lenient_version};

use crate::accept::{Run, judged_now};
use crate::catalog::Fleet;

/// A model and the software under it. A run is evidence only for the platform that it ran on.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Platform {
    vendor: String,
    model: String,
    driver: String,
    stack: String,
}

impl Platform {
    fn of(device: &Attributes) -> Self {
        let driver = match device.get("driverVersion") {
            Some(Value::Version(version)) => version.to_string(),
            _ => lenient_version("").to_string(),
        };
        let [vendor, model, stack] =
            ["vendor", "model", "stack"].map(|name| device.text(name).into());
        Self { vendor, model, driver, stack }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vendor, model, driver, stack } = self;
        write!(formatter, "{vendor} {model} with driver {driver}")?;
        if stack.is_empty() { Ok(()) } else { write!(formatter, " in the stack {stack}") }
    }
}

/// What the stored runs say of an implementation.
#[derive(Default)]
pub struct Evidence {
    /// The newest run on each of its platforms, where that run passes.
    pub passed: Vec<Run>,
    /// Why it should not be promoted. It is empty only if `passed` covers every platform.
    pub objections: Vec<String>,
}

/// Looks for a passing run on each platform that the implementation has in the fleet. `history` has
/// the class's runs, newest first.
pub fn weigh(class: &Spec, candidate: &Implementation, fleet: &Fleet, history: &[Run]) -> Evidence {
    let runs = history.iter().filter(|run| run.spec.implementation == candidate.name);
    let runs = Vec::from_iter(runs.map(|run| (run, platforms_in_run(run, candidate))));
    let present = platforms_in_fleet(class, candidate, fleet);
    let tried = BTreeSet::from_iter(runs.iter().flat_map(|(_, platforms)| platforms));
    let mut wanted = BTreeSet::from_iter(&present);
    if wanted.is_empty() {
        // An autoscaler may have removed the nodes since the run. They come back as they last were.
        let newest = runs.iter().find(|(_, platforms)| !platforms.is_empty());
        wanted.extend(newest.into_iter().flat_map(|(_, platforms)| platforms));
    }
    let mut evidence = Evidence::default();
    if wanted.is_empty() {
        let objection = "the cluster has none of its devices, and no run is stored on any";
        evidence.objections.push(objection.into());
    }
    for platform in wanted {
        let Some((newest, _)) = runs.iter().find(|(_, ran_on)| ran_on.contains(platform)) else {
            let others = Vec::from_iter(tried.iter().map(ToString::to_string)).join(" and ");
            let others = if others.is_empty() { others } else { format!(", only on {others}") };
            evidence.objections.push(format!("no run is stored on {platform}{others}"));
            continue;
        };
        let run = judged_now(class, history, newest);
        if run.spec.result != Outcome::Passed {
            let (name, cause) = (run.name, run.spec.message);
            let objection = format!("the newest run on {platform}, {name}, does not pass: {cause}");
            evidence.objections.push(objection);
        } else if evidence.passed.iter().all(|known| known.name != run.name) {
            evidence.passed.push(run);
        }
    }
    evidence
}

fn platforms_in_fleet(
    class: &Spec,
    candidate: &Implementation,
    fleet: &Fleet,
) -> BTreeSet<Platform> {
    let rules = class.rules();
    let belongs = |device: &&Attributes| {
        rules.implementation_of(device).is_some_and(|found| found.name == candidate.name)
    };
    fleet.values().flat_map(|devices| devices.values()).filter(belongs).map(Platform::of).collect()
}

/// The implementation's limits may have been edited since the run, so a device counts only if it is
/// still within them.
fn platforms_in_run(run: &Run, candidate: &Implementation) -> BTreeSet<Platform> {
    let mut checks = candidate.checks();
    // A record does not have the device's kind.
    checks.retain(|check| !matches!(check, Check::Is("kind", _)));
    let devices = run.spec.records.iter().flat_map(|record| &record.devices);
    let devices = devices.filter(|device| device.implementation == candidate.name).map(attributes);
    let within = devices.filter(|device| checks.iter().all(|check| check.holds(device)));
    within.map(|device| Platform::of(&device)).collect()
}

/// The recorded device's attributes, as far as an implementation can ask about them.
fn attributes(device: &DeviceRecord) -> Attributes {
    let text = |text: &String| Value::String(text.clone());
    let values = [
        ("vendor", text(&device.vendor)),
        ("model", text(&device.model)),
        ("architecture", text(&device.architecture)),
        ("runtime", text(&device.runtime)),
        ("interconnect", text(&device.interconnect)),
        ("stack", text(&device.stack)),
        ("memoryGiB", Value::Int(device.memory_gib.try_into().unwrap_or(0))),
        ("driverVersion", Value::Version(lenient_version(&device.driver_version))),
    ];
    Attributes(values.into_iter().map(|(name, value)| (name.into(), value)).collect())
}
