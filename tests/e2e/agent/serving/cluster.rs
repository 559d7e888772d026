//! The Node, its AcceleratorNode and its events, in the fake API server.

use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::node::NODE;

pub const RESOURCE: &str = "nvidia.com/gpu";

#[derive(Clone)]
pub struct Cluster {
    pub api: ApiServer,
}

impl Cluster {
    pub fn node(&self) -> Value {
        self.api.get("nodes", NODE).unwrap()
    }

    pub fn patch_node(&self, patch: &Value) {
        self.api.merge("nodes", NODE, patch);
    }

    /// A null value removes the label.
    pub fn label(&self, key: &str, value: Value) {
        self.patch_node(&json!({"metadata": {"labels": {key: value}}}));
    }

    pub fn has_taint(&self, key: &str) -> bool {
        let node = self.node();
        node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key)
    }

    /// The AcceleratorNode's status, which is null until the agent has written it.
    pub fn status(&self) -> Value {
        self.api.get("acceleratornodes", NODE).unwrap_or_default()["status"].take()
    }

    pub fn event_reasons(&self) -> Vec<Value> {
        self.api.list("events").iter().map(|event| event["reason"].clone()).collect()
    }
}
