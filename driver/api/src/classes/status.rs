//! What the controller reports of a class.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::stage::Stage;
use crate::schema;

/// What the controller last found. The counts are of the devices of validated implementations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::without_rust_details)]
pub struct Status {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Whether the class is ready for use, and if it is not, why.
    #[schemars(schema_with = "conditions")]
    pub conditions: Vec<Condition>,
    /// The devices of the DeviceClass that has the class's own name.
    #[serde(flatten)]
    pub devices: Counts,
    /// The runtimes of those devices, in alphabetical order.
    pub runtimes: Vec<String>,
    /// The devices of each implementation, whatever its stage.
    pub implementations: Vec<ImplementationStatus>,
}

/// The devices of one implementation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ImplementationStatus {
    /// The implementation's name.
    pub name: String,
    /// The implementation's stage.
    #[schemars(with = "String")]
    pub stage: Stage,
    /// The devices that belong to the implementation.
    #[serde(flatten)]
    pub devices: Counts,
}

/// How many devices there are, and how many of them a claim could get now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// How many published devices match.
    pub matching: u64,
    /// How many of the matching devices are neither allocated nor tainted.
    pub free: u64,
}

fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "required": ["type"],
            "properties": {
                "type": {"type": "string"},
                "status": {"type": "string"},
                "reason": {"type": "string"},
                "message": {"type": "string"},
                "observedGeneration": {"type": "integer"},
                "lastTransitionTime": schema::date_time(generator),
            },
        },
    })
}
