//! What one discovery of a family's hardware finds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::{Device, Labels, ResetProgress, bounded, physical_name};

/// The result of one call to [`Family::discover`](crate::Family::discover).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// The devices that exist now. Add one with [`Discovery::add`].
    pub devices: Vec<Device>,
    /// The partitions that a claim may ask for, whether or not they exist now. They overlap each
    /// other and their whole device, which is among `devices`, as their [`Device::slots`] say. Each
    /// device's partitions are in the order in which claims should get them.
    pub on_demand: Vec<Device>,
    /// For each whole device that lacks the layout which the config asks for, that layout's
    /// profiles. An empty list asks to undo the layout that Polydra made.
    pub layouts_due: BTreeMap<String, Vec<String>>,
    /// The names of the partitions whose holders are in no layout's way. Either the layout that is
    /// due has that very partition, or a reboot has taken the partition for good.
    pub passed_over: BTreeSet<String>,
    /// What an admin should know about the hardware.
    pub problems: Vec<Problem>,
    /// How the devices are wired, as the value of the node label `polydra.dev/topology`.
    pub topology: Option<String>,
    /// The node labels that the vendor's own software would write, and that workloads select on.
    /// The family's catalog must have a pattern for their keys.
    pub vendor_labels: Labels,
    /// The keys of the vendor labels that describe how Polydra lists the devices. They hold only
    /// while it serves the family.
    pub serving_labels: &'static [&'static str],
    /// The node labels in which the vendor's software would say how far a change has come. While
    /// Polydra serves the family, it writes them over any value, and it never removes them.
    pub progress_labels: Labels,
    /// Whether a holder of one of the devices would need a [service](crate::service).
    pub may_need_services: bool,
    /// Whether a service has been asked for, and has not yet been cleaned up after.
    pub has_services: bool,
    /// Files on which the kernel announces a change when there is reason to discover again.
    pub event_files: Vec<PathBuf>,
    /// Each [`Device::declaration`] that is in force, whether or not it matches anything now.
    pub declarations: BTreeSet<String>,
    /// The whole devices that are left out because they are being reset. A family never sets this.
    pub resets: BTreeMap<String, ResetProgress>,
    /// Whether the discovery failed as a whole. Only [`Discovery::failed`] sets this: a family that
    /// finds no device, and says why, has still been reached.
    pub out_of_reach: bool,
    /// Whether the family is out of reach only because its vendor's library is still starting. The
    /// next discovery is then worth making at once.
    pub is_starting: bool,
}

impl Discovery {
    /// The result when the family as a whole is out of reach.
    pub fn failed(message: impl ToString) -> Self {
        Self { problems: vec![Problem::of_family(message)], out_of_reach: true, ..Self::default() }
    }

    /// The result that a caller substitutes for a discovery that has outlasted its deadline.
    pub fn hung() -> Self {
        Self::failed("discovery did not finish in time; a kernel driver may be hung")
    }

    /// Whether the discovery failed as a whole, and so says nothing about any device.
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

    /// Leaves out all that the family has said of these whole devices, which are being reset.
    pub fn leave_out(&mut self, resets: BTreeMap<String, ResetProgress>) {
        let stays = |name: &str| !resets.contains_key(physical_name(name));
        self.devices.retain(|device| stays(&device.name));
        self.on_demand.retain(|part| stays(&part.name));
        self.layouts_due.retain(|whole, _| stays(whole));
        self.problems.retain(|problem| problem.device.as_deref().is_none_or(stays));
        self.resets = resets;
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
    /// The name of the device, or `None` if the problem is the whole family's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// What is wrong, and if possible what to do about it.
    pub message: String,
}

impl Problem {
    /// A problem of the family as a whole. A long message is shortened.
    pub fn of_family(message: impl ToString) -> Self {
        Self { device: None, message: bounded::message(message) }
    }

    /// A problem of one device. A long message is shortened.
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
