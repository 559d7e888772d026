//! A node's AcceleratorNode status, checked for whether a migration can be decided from it.

use std::ops::Deref;

use polydra_api::node_status::{DeviceStatus, FamilyState, Holder, NodeStatus};
use serde_json::Value;

/// What a node's agent reports. It is empty if that is unusable.
#[derive(Debug, Default)]
pub struct Status {
    reported: NodeStatus,
    pub unusable: Option<Unusable>,
}

/// Why nothing can be decided from a node's status. A mode or a state that is newer than this
/// command is never guessed at.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("no Polydra agent has reported from it")]
    Missing,
    #[error("cannot read its agent's status ({0})")]
    Malformed(String),
    #[error("cannot read its agent's status (unknown mode {0:?}); upgrade polydra")]
    UnknownMode(String),
    #[error("cannot read its agent's status (unknown state of {0}); upgrade polydra")]
    UnknownState(String),
}

impl Status {
    /// Takes the status undecoded, so that a malformed one costs only its own node.
    pub fn new(reported: Option<Value>) -> Self {
        match usable(reported) {
            Ok(reported) => Self { reported, unusable: None },
            Err(unusable) => Self { unusable: Some(unusable), ..Self::default() },
        }
    }

    pub fn devices_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a DeviceStatus> {
        self.devices.iter().filter(move |device| device.family == family)
    }

    pub fn holders_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a Holder> {
        self.devices_of(family).flat_map(|device| &device.holders)
    }

    /// The holders of the family's devices that are claims, and not a device plugin's pods.
    pub fn claims_of<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a Holder> {
        self.holders_of(family).filter(|holder| !holder.claim.is_empty())
    }
}

impl Deref for Status {
    type Target = NodeStatus;

    fn deref(&self) -> &NodeStatus {
        &self.reported
    }
}

fn usable(reported: Option<Value>) -> Result<NodeStatus, Unusable> {
    let status: NodeStatus = serde_path_to_error::deserialize(reported.ok_or(Unusable::Missing)?)
        .map_err(|error| Unusable::Malformed(error.to_string()))?;
    if status.mode.as_str().is_empty() {
        return Err(Unusable::Missing);
    }
    if status.mode.known().is_none() {
        return Err(Unusable::UnknownMode(status.mode.to_string()));
    }
    match status.families.iter().find(|family| family.state == FamilyState::Unknown) {
        Some(family) => Err(Unusable::UnknownState(family.name.clone())),
        None => Ok(status),
    }
}

/// Names a holder, such as `claim ml/train`.
pub fn describe(holder: &Holder) -> String {
    match (holder.claim.as_str(), holder.pod.as_str()) {
        ("", "") => "a container".into(),
        ("", pod) => format!("pod {}/{pod}", holder.namespace),
        (claim, _) => format!("claim {}/{claim}", holder.namespace),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_are_ignored_but_an_unknown_state_is_not_guessed_at() {
        for (status, expected) in [
            (json!({"mode": "dra", "new": 1, "devices": [{"servedBy": "New"}]}), None),
            (
                json!({"mode": "dra", "families": [{"name": "acme", "state": "New"}]}),
                Some(Unusable::UnknownState("acme".into())),
            ),
            (json!({"mode": "new"}), Some(Unusable::UnknownMode("new".into()))),
            (
                json!({"mode": "dra", "summary": {"free": -1}}),
                Some(Unusable::Malformed(
                    "summary.free: invalid value: integer `-1`, expected usize".into(),
                )),
            ),
            (json!({}), Some(Unusable::Missing)),
            (json!(null), Some(Unusable::Missing)),
        ] {
            assert_eq!(Status::new(serde_json::from_value(status).unwrap()).unusable, expected);
        }
    }
}
