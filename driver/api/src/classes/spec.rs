//! What an admin writes. The chart's CRD has the same fields, and refuses bad values.
//!
//! An unknown field is an error, since ignoring a limit would widen the class.

use std::ops::Not;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use polydra_model::{Interconnect, Kind, Precision};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Spec {
    pub capabilities: Capabilities,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub implementations: Vec<Implementation>,
    /// Every device with the capabilities counts as validated. It excludes `implementations`.
    #[serde(skip_serializing_if = "Not::not")]
    pub any_implementation: bool,
}

/// What every device of a class has. `false` never demands that something is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Capabilities {
    #[serde(rename = "minMemoryGiB", skip_serializing_if = "Option::is_none")]
    pub min_memory_gib: Option<u32>,
    /// All of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub precision: Vec<Precision>,
    #[serde(skip_serializing_if = "Not::not")]
    pub high_speed_collective: bool,
    /// One of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub interconnect: Vec<Interconnect>,
    #[serde(skip_serializing_if = "Not::not")]
    pub rdma: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub ecc: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_partitions: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_per_device: Option<HostPerDevice>,
}

/// These select no device: they are what a pod requests of its node for each one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostPerDevice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Implementation {
    pub name: String,
    pub stage: Stage,
    /// Who may use it while it is a canary.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    #[serde(rename = "minMemoryGiB", skip_serializing_if = "Option::is_none")]
    pub min_memory_gib: Option<u32>,
    #[serde(rename = "maxMemoryGiB", skip_serializing_if = "Option::is_none")]
    pub max_memory_gib: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interconnect: Option<Interconnect>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_version: Option<DriverRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
}

/// One to three numbers each, read as a device's `driverVersion` is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DriverRange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Canary,
    Validated,
    #[default]
    Retired,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Canary => "canary",
            Self::Validated => "validated",
            Self::Retired => "retired",
        }
    }
}
