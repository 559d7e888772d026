//! The agent in device-plugin mode, between a stand-in kubelet and an API server that keeps its Node.

mod cluster;
mod fence;
mod kubelet;
mod startup;
mod unknowns;

use std::os::unix::net::UnixListener;

use polydra_sim::nvidia::Gpu;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::bench::{Bench, h100, wait_for};
use cluster::Cluster;
use kubelet::Kubelet;

const RESOURCE: &str = "nvidia.com/gpu";
const MIGRATING: &str = "polydra.dev/migrating";
const PLUGIN_DIR: &str = "kubelet/plugins/polydra.dev";

struct Rig {
    bench: Bench,
    cluster: Cluster,
    kubelet: Kubelet,
    runtime: Runtime,
}

impl Rig {
    /// The agent is not yet started.
    fn new(gpus: &[Gpu]) -> Self {
        let bench = Bench::new(gpus, "");
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let cluster = Cluster::start(&runtime, &bench.path("kubeconfig"));
        let kubelet = Kubelet::start(&runtime, bench.path("kubelet/device-plugins"), &cluster);
        std::fs::create_dir_all(bench.path(PLUGIN_DIR)).unwrap();
        cluster.label("polydra.dev/mode", "device-plugin".into());
        cluster.label("polydra.dev/takeover.nvidia", "true".into());
        Self { bench, cluster, kubelet, runtime }
    }

    /// With one GPU on offer.
    fn serving() -> Self {
        let mut rig = Self::new(&[h100()]);
        rig.bench.start(None);
        rig.await_family("Served");
        rig.await_our_list();
        rig
    }

    /// A vendor's plugin registers, and listens until the result is dropped.
    fn rival(&self, socket: &str) -> UnixListener {
        self.kubelet.hear_rival(socket);
        UnixListener::bind(self.bench.path("kubelet/device-plugins").join(socket)).unwrap()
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
