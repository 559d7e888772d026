//! What the figures of an acceptance run must reach.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::validation;

/// What a run of `polydra accept` must reach to pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["figures"]))]
pub struct Acceptance {
    /// The bounds of each figure, by the name under which the Job reports it. A run that lacks one
    /// of these figures does not pass.
    #[schemars(extend("minProperties" = 1, "maxProperties" = 64))]
    pub figures: BTreeMap<String, Bounds>,
}

/// The range of one figure. Each end is inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "x-kubernetes-validations" = validation::bounds_rules()))]
pub struct Bounds {
    /// The figure is at least this percentage of the baseline's, such as 90 for a throughput.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::percentage")]
    pub min_percent: Option<f64>,
    /// The figure is at most this percentage of the baseline's, such as 105 for a loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "validation::percentage")]
    pub max_percent: Option<f64>,
    /// The figure is at least this, whatever the baseline's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    /// The figure is at most this, whatever the baseline's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
}
