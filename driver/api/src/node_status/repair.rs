//! What an admin asks of one device through its Node's annotations, and what the agent answers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::open::Open;

/// The prefix of the annotation that holds a [`Cordon`]. The device's name follows it.
pub const CORDON_ANNOTATION: &str = "cordon.polydra.dev/";
/// The prefix of the annotation that holds a [`ResetRequest`]. The whole device's name follows it.
pub const RESET_ANNOTATION: &str = "reset.polydra.dev/";
/// The Node condition that is present while a device's fault needs a reboot.
pub const REBOOT_CONDITION: &str = "AcceleratorNeedsReboot";
/// The Node condition that is present while a device must be replaced.
pub const REPLACEMENT_CONDITION: &str = "AcceleratorNeedsReplacement";
/// The reason of the event that tells a Node or a pod of a device's fault.
pub const UNHEALTHY_EVENT: &str = "DeviceUnhealthy";
/// The reason of the event that tells a Node or a pod that the fault has ended.
pub const RECOVERED_EVENT: &str = "DeviceRecovered";

/// Why an admin keeps new pods off a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cordon {
    /// What the admin gave as the reason.
    pub reason: String,
    /// The admin's user name. It is empty if that is not known.
    pub by: String,
    /// When the device was cordoned, in RFC 3339. It is empty if that is not known.
    pub at: String,
}

impl Cordon {
    /// A Node's cordons by device. An annotation that is not JSON, as one that was typed by hand,
    /// is a cordon with that text as its reason.
    pub fn all_in(annotations: &BTreeMap<String, String>) -> BTreeMap<String, Self> {
        by_device(annotations, CORDON_ANNOTATION, |reason| Self { reason, ..Self::default() })
    }

    /// Says who cordoned the device and why, as in `cordoned by alice: a loose cable`.
    pub fn describe(&self) -> String {
        let part = |lead, text: &str| {
            if text.is_empty() { String::new() } else { format!("{lead}{text}") }
        };
        format!("cordoned{}{}", part(" by ", &self.by), part(": ", &self.reason))
    }
}

/// Asks the agent to reset a device once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResetRequest {
    /// Tells this request from the last one that the agent has answered.
    pub id: String,
    /// What the admin gave as the reason.
    pub reason: String,
    /// The admin's user name. It is empty if that is not known.
    pub by: String,
}

impl ResetRequest {
    /// A Node's requests by device. An annotation that is not JSON is a request with that ID.
    pub fn all_in(annotations: &BTreeMap<String, String>) -> BTreeMap<String, Self> {
        by_device(annotations, RESET_ANNOTATION, |id| Self { id, ..Self::default() })
    }
}

fn by_device<T: DeserializeOwned>(
    annotations: &BTreeMap<String, String>,
    prefix: &str,
    from_text: impl Fn(String) -> T,
) -> BTreeMap<String, T> {
    let entry = |(key, value): (&String, &String)| {
        let device = key.strip_prefix(prefix)?.to_owned();
        Some((device, serde_json::from_str(value).unwrap_or_else(|_| from_text(value.clone()))))
    };
    annotations.iter().filter_map(entry).collect()
}

/// What a device needs in order to work again, and what the agent has done about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Repair {
    /// reset, reboot or replacement. It is absent if the agent knows of no need.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub needs: String,
    /// The vendor's evidence, and what a reset waits for or how it has failed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The answer to the last request for a reset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_request: Option<ResetAnswer>,
}

/// What has become of a request for a reset. The agent also stores this on its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResetAnswer {
    /// The request's ID.
    pub id: String,
    /// Underway, Succeeded, Failed or Refused.
    #[schemars(with = "String")]
    pub state: Open<ResetState>,
    /// Why it has failed or was refused.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// How far a request for a reset has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
pub enum ResetState {
    /// The agent has begun it.
    Underway,
    /// The vendor's tool or driver has confirmed the reset.
    Succeeded,
    /// The reset was tried, and is not known to have worked.
    Failed,
    /// Nothing was done to the device.
    Refused,
}
