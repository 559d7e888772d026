//! MPS through the device plugin, from NVIDIA's own config.

use std::fs;

use k8s_openapi::ByteString;
use polydra_proto::Message;
use polydra_proto::device_plugin::ContainerAllocateResponse;

use super::*;
use crate::mps::{RUNNING, Supervisor, await_nothing_left, state};

const CHECKPOINT: &str = "kubelet/device-plugins/kubelet_internal_checkpoint";
const OTHER_CONFIG: &str = "under another sharing config";

fn id(replica: u32) -> String {
    format!("{}::{replica}", h100().uuid())
}

impl Rig {
    /// Starts a new agent, with two replicas under this section of NVIDIA's config.
    fn restart_with(&mut self, section: &str) {
        let sharing = format!("{{{section}: {{resources: [{{name: gpu, replicas: 2}}]}}}}");
        self.node.restart_with(&format!(
            "settings: {{nvidia: {{devicePluginConfig: {{sharing: {sharing}}}}}}}"
        ));
    }

    /// Adds a pod that has the first replica, with this response of a plugin.
    fn admit_with(&self, response: &ContainerAllocateResponse) {
        self.admit_holder();
        let entry = json!({
            "PodUID": "0a", "ResourceName": RESOURCE, "DeviceIDs": {"0": [id(0)]},
            "AllocResp": ByteString(response.encode_to_vec()),
        });
        let checkpoint = json!({"Data": {"PodDeviceEntries": [entry]}});
        fs::write(self.node.path(CHECKPOINT), checkpoint.to_string()).unwrap();
    }

    /// Leaves the agent stopped. This kubelet has no PodResources, so the agent would keep the
    /// pod's records for a minute, and they are removed here.
    fn end_holder(&mut self) {
        self.node.stop();
        fs::remove_dir_all(self.node.plugin_path("ledger")).unwrap();
        let ended = json!({"status": {"phase": "Succeeded"}});
        self.cluster.api.merge("pods", "default/holder", &ended);
        fs::remove_file(self.node.path(CHECKPOINT)).unwrap();
    }

    #[track_caller]
    fn await_allocatable(&self, count: &str) {
        let allocatable = || self.cluster.node()["status"]["allocatable"][RESOURCE].clone();
        wait_for("the count", allocatable, |seen| seen == count);
    }

    #[track_caller]
    fn await_label(&self, key: &str, expected: &Value) {
        let label = || self.cluster.node()["metadata"]["labels"][key].clone();
        wait_for(key, label, |label| label == expected);
    }

    fn allocate_replica(&self, replica: u32) -> Result<ContainerAllocateResponse, String> {
        let outcome = self.node.runtime.block_on(self.kubelet.allocate(id(replica)));
        outcome.map_err(|status| status.message().to_owned())
    }
}

#[test]
fn a_takeover_is_refused_under_the_vendors_clients_and_without_its_config() {
    let mut rig = Rig::new(&[h100()]);
    rig.cluster.label("nvidia.com/mps.capable", "true".into());
    let envs = [("CUDA_MPS_PIPE_DIRECTORY".into(), "/mps/nvidia.com/gpu/pipe".into())].into();
    rig.admit_with(&ContainerAllocateResponse { envs, ..Default::default() });
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.restart_with("timeSlicing");
    rig.await_refusal("client of the vendor's MPS daemon");
    rig.await_refusal("with sharing.mps");
}

#[test]
fn a_pod_keeps_its_daemon_through_a_lost_ledger_a_new_config_and_a_hand_back() {
    let mut rig = Rig::new(&[h100()]);
    if !Supervisor::equip(&rig.node) {
        return;
    }
    let _supervisor = Supervisor::start(&rig.node);
    // NVIDIA's daemon has crashed, and left its GPU in exclusive mode.
    rig.node.tree.write(".polydra-sim/nvml/18/compute-mode", "3").unwrap();
    rig.restart_with("mps");
    rig.await_family("Served");
    rig.await_allocatable("2");
    rig.await_label("polydra.dev/services", &json!("true"));
    rig.await_label("nvidia.com/gpu.sharing-strategy", &json!("mps"));

    rig.admit_with(&rig.allocate_replica(0).unwrap());
    assert_eq!(state(&rig.node), RUNNING);

    // Nobody may join the pod without a limit.
    rig.node.stop();
    fs::remove_dir_all(rig.node.plugin_path("ledger")).unwrap();
    let first = polydra_sim::nvidia::mps::processes(&rig.node.tree);
    rig.restart_with("timeSlicing");
    rig.await_allocatable("0");
    assert!(rig.allocate_replica(1).unwrap_err().contains(OTHER_CONFIG));
    rig.await_label("nvidia.com/gpu.sharing-strategy", &json!("time-slicing"));
    assert_eq!(rig.cluster.node()["metadata"]["labels"]["polydra.dev/services"], "true");

    // Only a node that has had the vendor's plugin can be handed back.
    let vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.await_family("Fenced");
    drop(vendor);
    rig.cluster.label("polydra.dev/takeover.nvidia", Value::Null);
    let message = || rig.cluster.status()["families"][0]["message"].to_string();
    wait_for("the hand-back to wait", message, |message| message.contains("a daemon of ours"));
    assert_eq!(polydra_sim::nvidia::mps::processes(&rig.node.tree), first);
    rig.end_holder();
    rig.node.start(None);
    rig.await_family("LeftToVendor");
    await_nothing_left(&rig.node);
    rig.await_label("polydra.dev/services", &Value::Null);
}

#[test]
fn mps_is_not_turned_on_under_a_pod_that_has_a_replica_without_it() {
    let mut rig = Rig::new(&[h100()]);
    polydra_sim::nvidia::mps::install(&rig.node.tree).unwrap();
    rig.restart_with("timeSlicing");
    rig.await_allocatable("2");
    rig.admit_with(&rig.allocate_replica(0).unwrap());
    rig.restart_with("mps");
    rig.await_allocatable("0");
    assert!(rig.allocate_replica(1).unwrap_err().contains(OTHER_CONFIG));
    assert!(!rig.node.journal().exists());
}
