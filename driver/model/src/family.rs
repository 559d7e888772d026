//! The one trait at the hardware edge.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Device, Edits, Host, HostError};

pub type Labels = BTreeMap<String, String>;

/// The devices of one vendor's kernel driver.
///
/// Any method that takes a host may block, and may run while another does. Callers bound the wait
/// and never run two discoveries of one family at once.
pub trait Family: Send + Sync {
    /// The word in labels and at the start of its devices' names.
    fn name(&self) -> &'static str;

    /// What the host has now, in a stable order. Called again and again. A fault costs one fact or
    /// one device, and is reported as a problem.
    fn discover(&self, host: &Host) -> Discovery;

    /// What a container needs for this one device. Device nodes are looked up afresh, because
    /// their numbers change with every driver load.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError>;

    /// What a container needs once, however many of these devices it has. Also looked up afresh.
    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError>;

    /// Variables that keep a container with any family's device away from this family's others.
    fn guard_env(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether this node label is the vendor's own way to ask that its driver be left alone.
    fn is_pause_label(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// Closes whatever pins the kernel driver, cutting short a running discovery. Does not block.
    /// The next discovery starts over.
    fn let_go(&self) {}
}

/// Whether a device's name says that it belongs to this family.
pub fn is_of_family(device: &str, family: &str) -> bool {
    device.strip_prefix(family).is_some_and(|rest| rest.starts_with('-'))
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
}

impl Discovery {
    /// The result when the family as a whole is out of reach.
    pub fn failed(message: impl ToString) -> Self {
        Self { devices: Vec::new(), problems: vec![Problem::of_family(message)] }
    }

    /// What a caller makes of a discovery that has outlasted its deadline.
    pub fn hung() -> Self {
        Self::failed("discovery did not finish in time; a kernel driver may be hung")
    }

    /// Adds a device, and its fault as a problem.
    pub fn add(&mut self, device: Device) {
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
        Self { device: None, message: message.to_string() }
    }

    pub fn of_device(device: &Device, message: impl ToString) -> Self {
        Self { device: Some(device.name.clone()), message: message.to_string() }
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
