//! What the controller chose for a job. Each pod keeps a copy, so that a new controller knows it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::classes::{Attributes, Check};

/// One kind of device. All the devices of a job are of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// The implementation of the class. It is empty if the class lists none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub implementation: String,
    /// The `runtime` attribute.
    pub runtime: String,
    /// The `model` attribute.
    pub model: String,
    /// The `partition` attribute.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub partition: String,
    /// The `shared` attribute.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

impl Hardware {
    /// The kind of a device that belongs to this implementation.
    pub fn of(implementation: &str, device: &Attributes) -> Self {
        Self {
            implementation: implementation.into(),
            runtime: device.text("runtime").into(),
            model: device.text("model").into(),
            partition: device.text("partition").into(),
            shared: Check::Flag("shared", true).holds(device),
        }
    }

    /// The conditions that select this kind among the devices of its implementation.
    pub fn checks(&self) -> [Check; 4] {
        [
            Check::Is("runtime", self.runtime.clone()),
            Check::Is("model", self.model.clone()),
            Check::Is("partition", self.partition.clone()),
            Check::Flag("shared", self.shared),
        ]
    }
}

/// Names it for a message, such as `h100` or `shared 1g.10gb of old (a100)`.
impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { implementation, model, partition, .. } = self;
        if self.shared {
            write!(f, "shared ")?;
        }
        if !partition.is_empty() {
            write!(f, "{partition} of ")?;
        }
        match implementation.is_empty() || implementation == model {
            true => write!(f, "{model}"),
            false => write!(f, "{implementation} ({model})"),
        }
    }
}

/// The annotation that holds a pod's [`Placement`] as JSON.
pub const PLACED: &str = "polydra.dev/placed";

/// A job's hardware, and why it was chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The job's devices.
    #[serde(flatten)]
    pub hardware: Hardware,
    /// The `fabric` attribute of the job's devices, which may be empty. `None` means any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fabric: Option<String>,
    /// How many pods the job was known to have.
    pub pods: u32,
    /// The choice and its reason, as a sentence.
    pub reason: String,
}

impl Placement {
    /// The placement in a pod's annotations. `None` if they have none that can be read.
    pub fn of(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(PLACED)?).ok()
    }
}
