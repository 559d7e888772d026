//! What one look at a family's hardware finds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::{Device, Labels, bounded};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    pub devices: Vec<Device>,
    /// Parts that a claim may ask for, whether or not they exist now. They overlap each other and
    /// their whole device, which is among `devices`, as their [`Device::slots`] say. Each device's
    /// are in the order in which claims should get them.
    pub on_demand: Vec<Device>,
    /// By whole device, the layout that the config wants and that it does not have. Empty undoes ours.
    pub layouts_due: BTreeMap<String, Vec<String>>,
    pub problems: Vec<Problem>,
    /// How its devices are wired, for the node label.
    pub topology: Option<String>,
    /// The node labels that the vendor's own software would write, and that workloads select on.
    pub vendor_labels: Labels,
    /// The keys of those that tell how we list the devices, and so hold only while we serve them.
    pub serving_labels: &'static [&'static str],
    /// Files that the kernel announces a change of when there is reason to discover again.
    pub event_files: Vec<PathBuf>,
    /// Each [`Device::declaration`] that is in force, whether or not it matches anything now.
    pub declarations: BTreeSet<String>,
    /// Set by [`Discovery::failed`] alone: a family that finds nothing, and says why, was reached.
    pub out_of_reach: bool,
    /// It is out of reach only because its vendor's library is still starting, so the next
    /// discovery is worth making at once.
    pub is_starting: bool,
}

impl Discovery {
    /// The result when the family as a whole is out of reach.
    pub fn failed(message: impl ToString) -> Self {
        Self { problems: vec![Problem::of_family(message)], out_of_reach: true, ..Self::default() }
    }

    /// What a caller makes of a discovery that has outlasted its deadline.
    pub fn hung() -> Self {
        Self::failed("discovery did not finish in time; a kernel driver may be hung")
    }

    /// Whether it failed as a whole, and so says nothing of any device.
    pub fn is_out_of_reach(&self) -> bool {
        self.out_of_reach
    }

    /// Whether the config is why a device is absent: its declaration is gone, or is overruled.
    pub fn has_dropped(&self, device: &str, declaration: Option<&str>) -> bool {
        declaration.is_some_and(|declaration| {
            !self.declarations.contains(declaration)
                || self.problems.iter().any(|problem| problem.device.as_deref() == Some(device))
        })
    }

    /// Records hardware that is there and cannot be offered.
    pub fn withhold(&mut self, device: &Device, cause: impl std::fmt::Display) {
        self.problems.push(Problem::of_device(device, format!("not offered: {cause}")));
    }

    /// Records that a source of a device's health should be there and is not. The device's earlier
    /// faults then stay, since nothing shows that they have ended.
    pub fn lacks_health_source(&mut self, device: &mut Device, cause: impl std::fmt::Display) {
        device.vitals.partial = true;
        self.problems
            .push(Problem::of_device(device, format!("its faults would go unseen: {cause}")));
    }

    /// Adds a device, and its fault as a problem.
    pub fn add(&mut self, mut device: Device) {
        device.shorten_texts();
        self.problems.extend(device.fault.iter().map(|fault| Problem::of_device(&device, fault)));
        self.devices.push(device);
    }
}

/// Something that an admin would want to know about the hardware.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    pub message: String,
}

impl Problem {
    pub fn of_family(message: impl ToString) -> Self {
        Self { device: None, message: bounded::message(message) }
    }

    pub fn of_device(device: &Device, message: impl ToString) -> Self {
        Self { device: Some(device.name.clone()), message: bounded::message(message) }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.device {
            Some(device) => write!(f, "{device}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
