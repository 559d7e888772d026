//! What a migration reads of an `AcceleratorNode`. The agent may be older or newer than we are.

use polydra_api::node_status::{FamilyStatus, Mode};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub mode: Option<Mode>,
    pub migrating: bool,
    /// Absent where the agent is older.
    pub kubelet_prepares_extended_resources: Option<bool>,
    pub families: Vec<FamilyStatus>,
    pub devices: Vec<Device>,
    pub problems: Vec<Problem>,
    /// Why nothing can be decided from it.
    #[serde(skip)]
    pub unusable: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Device {
    pub family: String,
    pub served_by: ServedBy,
    pub attributes: Attributes,
    pub holders: Vec<Holder>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Attributes {
    pub resource_name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum ServedBy {
    #[serde(rename = "DRA")]
    Dra,
    DevicePlugin,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub namespace: String,
    pub claim: String,
    pub pod: String,
    pub share: Option<Share>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Share {
    pub total: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Problem {
    pub message: String,
}

impl Status {
    pub fn read(status: Option<&Value>) -> Self {
        let why = match status.map(Self::deserialize) {
            Some(Ok(status)) if status.mode.is_some() => return status,
            Some(Ok(_)) => "its agent is too old to migrate; upgrade it".into(),
            Some(Err(error)) => {
                format!("cannot read its agent's status ({error}); upgrade polydra")
            }
            None => "no Polydra agent has reported from it".into(),
        };
        Self { unusable: Some(why), ..Self::default() }
    }

    pub fn devices_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a Device> {
        self.devices.iter().filter(move |device| device.family == family)
    }

    pub fn holders_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a Holder> {
        self.devices_of(family).flat_map(|device| &device.holders)
    }
}

impl Holder {
    pub fn is_claim(&self) -> bool {
        !self.claim.is_empty()
    }

    pub fn describe(&self) -> String {
        match (self.claim.as_str(), self.pod.as_str()) {
            ("", "") => "a container".into(),
            ("", pod) => format!("pod {}/{pod}", self.namespace),
            (claim, _) => format!("claim {}/{claim}", self.namespace),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_are_ignored_but_an_unknown_state_is_not_guessed_at() {
        let newer = json!({"mode": "dra", "new": 1, "devices": [{"servedBy": "New"}]});
        assert_eq!(Status::read(Some(&newer)).unusable, None);
        for (status, why) in [
            (json!({"mode": "dra", "families": [{"state": "New"}]}), "upgrade polydra"),
            (json!({"devices": []}), "too old"),
        ] {
            assert!(Status::read(Some(&status)).unusable.unwrap().contains(why));
        }
    }
}
