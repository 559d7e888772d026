//! The `AcceptanceRun`, in which `polydra accept` stores the result of one trial.
//!
//! It is cluster-scoped, so that it outlives the namespace of the trial and the users of that
//! namespace cannot write it.

use std::collections::BTreeMap;
use std::ops::Not;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::classes::Stage;
use crate::classes::record::Record;
use crate::schema;

/// The conditions and the result of the run. It cannot be changed once it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "polydra.dev",
    version = "v1beta1",
    kind = "AcceptanceRun",
    doc = "One run of an admin's Job on one implementation of an AcceleratorClass.",
    printcolumn(name = "Class", type_ = "string", json_path = ".spec.class"),
    printcolumn(name = "Implementation", type_ = "string", json_path = ".spec.implementation"),
    printcolumn(name = "Count", type_ = "integer", json_path = ".spec.count"),
    printcolumn(name = "Result", type_ = "string", json_path = ".spec.result"),
    printcolumn(name = "Age", type_ = "date", json_path = ".spec.startedAt"),
    printcolumn(name = "Message", type_ = "string", json_path = ".spec.message", priority = 1)
)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend(
    "required" = ["class", "implementation", "count", "result", "startedAt", "settings"],
    "x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "a result cannot be changed"}
    ]
))]
#[schemars(transform = schema::without_rust_details)]
pub struct RunSpec {
    /// The name of the AcceleratorClass.
    pub class: String,
    /// The name of the implementation that the Job ran on.
    pub implementation: String,
    /// The implementation's stage at the time of the run.
    pub stage: Stage,
    /// The number of devices for each pod.
    #[schemars(schema_with = "device_count")]
    pub count: u32,
    /// The result by the class's bounds at the time of the run. Incomplete means that the Job
    /// succeeded, but its hardware or its figures are not known, or could not be judged.
    #[schemars(schema_with = "outcome")]
    pub result: Outcome,
    /// Why the run did not pass.
    pub message: String,
    /// The Job succeeded on the right devices, and only the judgement of its figures kept the run
    /// from passing. Other bounds or another baseline can still let it pass.
    #[serde(skip_serializing_if = "Not::not")]
    pub figures_refused: bool,
    /// The name of the AcceptanceRun that the figures were compared with.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub baseline: String,
    /// When the run started, to the second.
    #[schemars(schema_with = "schema::date_time")]
    pub started_at: String,
    /// How long the slowest pod's container ran.
    pub seconds: i64,
    /// The implementation's pricePerHour at the time of the run, if it had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    /// What the Job was told to do. Two runs are compared only if their settings agree.
    pub settings: BTreeMap<String, String>,
    /// The measurements that the Job reported, by name.
    pub figures: BTreeMap<String, f64>,
    /// The allocation record of each pod.
    #[schemars(schema_with = "records")]
    pub records: Vec<Record>,
}

impl RunSpec {
    /// What the run's devices cost for as long as its slowest pod ran. It is `None` without a
    /// price, and for a run on shares, whose records do not say how much of a device they are.
    pub fn cost(&self) -> Option<f64> {
        let devices = Vec::from_iter(self.records.iter().flat_map(|record| &record.devices));
        let are_whole = !devices.is_empty() && devices.iter().all(|device| !device.shared);
        let hours = devices.len() as f64 * self.seconds as f64 / 3600.0;
        Some(self.price_per_hour.filter(|_| are_whole)? * hours)
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The Job succeeded, its hardware is known, and its figures are within their bounds.
    Passed,
    /// The Job did not succeed, or a figure is outside its bounds.
    #[default]
    Failed,
    /// The Job succeeded, but its hardware or its figures are not known, or cannot be judged.
    Incomplete,
}

fn device_count(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "integer", "minimum": 1, "maximum": 32})
}

fn outcome(_: &mut SchemaGenerator) -> Schema {
    let outcomes = [Outcome::Passed, Outcome::Failed, Outcome::Incomplete];
    json_schema!({"type": "string", "enum": outcomes})
}

fn records(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": schema::free_form_object(generator)})
}
