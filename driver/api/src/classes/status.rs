//! What the controller reports of a class.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

use crate::classes::Stage;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: i64,
    pub conditions: Vec<Condition>,
    /// Of the DeviceClass `CLASS`: validated devices only.
    #[serde(flatten)]
    pub devices: Counts,
    pub implementations: Vec<ImplementationStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ImplementationStatus {
    pub name: String,
    pub stage: Stage,
    #[serde(flatten)]
    pub devices: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub matching: u64,
    /// Neither allocated nor tainted.
    pub free: u64,
}
