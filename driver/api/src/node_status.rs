//! The status of an `AcceleratorNode`. The chart's CRD has the same fields.

use std::collections::BTreeMap;

use polydra_model::{Reason, Value};
use serde::Serialize;

pub const KIND: &str = "AcceleratorNode";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub agent_version: &'static str,
    pub kernel_version: String,
    pub summary: Summary,
    pub devices: Vec<DeviceStatus>,
    pub problems: Vec<NodeProblem>,
}

/// What `kubectl get` shows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// Such as `8 h100, 1 l4`.
    pub models: String,
    pub installed: usize,
    pub free: usize,
    pub held: usize,
    pub unhealthy: usize,
    pub excluded: usize,
    pub problems: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub name: String,
    pub family: &'static str,
    pub product: String,
    pub firmware_version: String,
    /// As the vendor writes it.
    pub driver_version: String,
    pub attributes: BTreeMap<&'static str, Value>,
    pub health: DeviceHealth,
    pub excluded: bool,
    pub served_by: ServedBy,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DeviceHealth {
    pub state: HealthState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// With the vendor's codes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum HealthState {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum ServedBy {
    #[serde(rename = "DRA")]
    Dra,
    #[default]
    None,
}

/// A claim that is prepared with a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: String,
    pub claim: String,
    pub uid: String,
    pub admin_access: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeProblem {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<&'static str>,
    #[serde(flatten)]
    pub problem: polydra_model::Problem,
}
