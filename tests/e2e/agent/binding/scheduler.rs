//! Does to the API server what a scheduler does while it waits for a partition.

use polydra_sim::nvidia::Modes;
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use super::claim_wire::serve_protobuf;
use crate::node::*;

const CLAIMS: &str = "resourceclaims";

pub struct Scheduler {
    pub api: ApiServer,
}

/// A node with one GPU that is split on demand, in a cluster of this release. Its agent runs.
pub fn start(release: &str) -> (SimulatedNode, Scheduler) {
    let api = ApiServer::new();
    api.set_git_version(release);
    serve_protobuf(&api);
    let mut node = SimulatedNode::in_cluster(&api, &[h100()], ON_DEMAND);
    node.start(None);
    let scheduler = Scheduler { api };
    wait_for("the partitions", || scheduler.published().len(), |count| *count > 1);
    (node, scheduler)
}

/// Waits until nothing is left of the claim, in the ledger or on the GPU.
#[track_caller]
pub fn await_undone(node: &SimulatedNode, uid: &str) {
    let left = || (node.record(uid).exists(), node.journal().exists(), node.modes());
    wait_for("its partition to be undone", left, |left| *left == (false, false, Modes::default()));
}

impl Scheduler {
    pub fn published(&self) -> Vec<Value> {
        let slices = self.api.list("resourceslices");
        let lists = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array());
        lists.flatten().cloned().collect()
    }

    /// Nominates a pod that has the claim, and then allocates the claim. Both are called `uid`.
    pub fn nominate(&self, uid: &str, device: &str) {
        let metadata = json!({"namespace": "default", "name": uid, "uid": uid});
        let pod = json!({
            "metadata": metadata,
            "spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": uid}]},
            "status": {"nominatedNodeName": NODE},
        });
        self.api.insert("pods", pod);
        self.allocate(uid, device);
    }

    /// The result gets the conditions that the agent has published for the device.
    pub fn allocate(&self, uid: &str, device: &str) {
        let published = self.published().into_iter().find(|entry| entry["name"] == device).unwrap();
        let result = json!({
            "request": "gpu", "driver": "polydra.dev", "pool": NODE, "device": device,
            "bindingConditions": published["bindingConditions"].as_array().unwrap(),
            "bindingFailureConditions": published["bindingFailureConditions"],
        });
        let claim = json!({
            "metadata": {"namespace": "default", "name": uid, "uid": uid},
            "status": {"allocation": {"devices": {"results": [result]}}},
        });
        self.api.insert(CLAIMS, claim);
    }

    /// Ends the nomination, as binding or deleting the pod does.
    pub fn stop_waiting(&self, uid: &str) {
        self.api.remove("pods", &format!("default/{uid}"));
    }

    pub fn edit(&self, uid: &str, change: impl FnOnce(&mut Value)) {
        self.api.edit(CLAIMS, &format!("default/{uid}"), change);
    }

    pub fn deallocate(&self, uid: &str) {
        self.stop_waiting(uid);
        self.edit(uid, |claim| claim["status"] = json!({}));
    }

    /// The agent's entry in the claim's status.
    pub fn entry(&self, uid: &str) -> Value {
        self.api.get(CLAIMS, &format!("default/{uid}")).unwrap()["status"]["devices"][0].clone()
    }

    /// Waits for the answer `TYPE=STATUS REASON`, and returns its message.
    #[track_caller]
    pub fn await_answer(&self, uid: &str, expected: &str) -> String {
        let answer = || {
            let condition = &self.entry(uid)["conditions"][0];
            let text = |field| condition[field].as_str().unwrap_or_default().to_owned();
            (format!("{}={} {}", text("type"), text("status"), text("reason")), text("message"))
        };
        wait_for(expected, answer, |(found, _)| found == expected).1
    }
}
