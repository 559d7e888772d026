//! The agent in device-plugin mode, between a stand-in kubelet and the fake API server.

mod cluster;
mod fence;
mod kubelet;
mod kubelet_restarts;
mod limits;
mod mig_parted;
mod mps;
mod nics;
mod second_takeover;
mod startup;
mod unknowns;

use std::os::unix::net::UnixListener;

use polydra_sim::nvidia::Gpu;
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::node::{NODE, SimulatedNode, h100, wait_for};
use cluster::{Cluster, RESOURCE};
use kubelet::Kubelet;

const MIGRATING: &str = "polydra.dev/migrating";
const PLUGIN_DIR: &str = "kubelet/plugins/polydra.dev";

struct Rig {
    node: SimulatedNode,
    cluster: Cluster,
    kubelet: Kubelet,
}

impl Rig {
    /// The agent is not yet started.
    fn new(gpus: &[Gpu]) -> Self {
        let cluster = Cluster { api: ApiServer::new() };
        let node = SimulatedNode::in_cluster(&cluster.api, gpus, "");
        let kubelet = Kubelet::start(&node.runtime, node.path("kubelet/device-plugins"), &cluster);
        std::fs::create_dir_all(node.path(PLUGIN_DIR)).unwrap();
        cluster.label("polydra.dev/mode", "device-plugin".into());
        cluster.label("polydra.dev/takeover.nvidia", "true".into());
        Self { node, cluster, kubelet }
    }

    /// A rig whose agent offers one GPU to the kubelet.
    fn serving() -> Self {
        let mut rig = Self::new(&[h100()]);
        rig.node.start(None);
        rig.await_family("Served");
        rig.await_our_list();
        rig
    }

    /// Adds a pod to which the kubelet has assigned the GPU.
    fn admit_holder(&self) {
        self.admit_holder_of(RESOURCE, &h100().uuid());
    }

    fn admit_holder_of(&self, resource: &str, id: &str) {
        let container = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
        self.cluster.api.insert(
            "pods",
            json!({
                "metadata": {"namespace": "default", "name": "holder", "uid": "0a"},
                "spec": {"nodeName": NODE, "containers": [container]},
                "status": {"startTime": "2026-01-01T00:00:00Z"},
            }),
        );
        let entry = json!({"PodUID": "0a", "ResourceName": resource, "DeviceIDs": {"0": [id]}});
        let checkpoint = self.node.path("kubelet/device-plugins/kubelet_internal_checkpoint");
        std::fs::write(checkpoint, json!({"Data": {"PodDeviceEntries": [entry]}}).to_string())
            .unwrap();
    }

    /// A vendor's plugin registers, and listens until the result is dropped.
    fn vendor_plugin(&self, socket: &str) -> UnixListener {
        self.kubelet.register_vendor_plugin(socket);
        UnixListener::bind(self.node.path("kubelet/device-plugins").join(socket)).unwrap()
    }

    fn family(&self) -> Value {
        self.cluster.status()["families"][0]["state"].clone()
    }

    #[track_caller]
    fn await_family(&self, state: &str) {
        wait_for(state, || self.family(), |seen| seen == state);
    }

    #[track_caller]
    fn await_problem(&self, part: &str) {
        let problems = || self.cluster.status()["problems"].to_string();
        wait_for(part, problems, |problems| problems.contains(part));
    }

    #[track_caller]
    fn await_refusal(&self, part: &str) {
        let refusals = || self.cluster.status()["families"][0]["refusals"].to_string();
        wait_for(part, refusals, |refusals| refusals.contains(part));
    }

    #[track_caller]
    fn await_taint(&self, key: &str, is_wanted: bool) {
        wait_for(key, || self.cluster.has_taint(key), |has| *has == is_wanted);
    }

    /// Waits until the kubelet would call the agent, and with the agent's IDs.
    #[track_caller]
    fn await_our_list(&self) {
        wait_for(
            "our list",
            || self.kubelet.view(),
            |(socket, ids)| socket.starts_with("polydra") && *ids == [h100().uuid()],
        );
    }

    /// A change of labels makes the agent list the DaemonSets and discover again.
    fn prompt(&self) {
        self.cluster.label("prompt", json!(fastrand::u32(..).to_string()));
    }
}
