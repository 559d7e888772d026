//! A partition that cannot be made, with the real scheduler.

use polydra_sim::nvidia::{self, Gpu, Layout, Modes, VERSION};

use crate::harness::*;

const BROKEN: &str = "nvidia-0000-18-00-0";
const SOUND: &str = "nvidia-0000-2a-00-0";

#[test]
fn a_pod_moves_off_a_gpu_that_cannot_make_its_partition_or_at_least_the_next_pod_does() {
    a_pod_moves_off_a_gpu_that_cannot_make_its_partition();
}

/// The pod needs two nominations: one for the partition that fails, and one for the next.
#[test]
#[ignore = "shows nothing new before Kubernetes 1.35; run it with K8S_BIN"]
fn the_controller_nominates_a_pod_whose_scheduler_does_not() {
    let _gates = with_gates("NominatedNodeNameForExpectation=false");
    a_pod_moves_off_a_gpu_that_cannot_make_its_partition();
}

fn a_pod_moves_off_a_gpu_that_cannot_make_its_partition() {
    let case = Case::new();
    let tree = case.empty(NVIDIA);
    let gpus = [Gpu::h100(0x18, 0), Gpu::h100(0x2a, 1)];
    nvidia::install(&tree, &gpus, Layout::Host, VERSION).unwrap();
    case.configure("partitions: [{devices: {vendor: nvidia}, onDemand: true}]");
    NVIDIA.await_published(52);
    // The agent would go on withholding the partitions from later tests.
    case.finally(|| NVIDIA.kill_agent());
    tree.write(".polydra-sim/nvml-faults", "nvmlDeviceCreateGpuInstance 23 18:00.0\n").unwrap();

    let part = || some(1, "a.vendor == 'nvidia' && a.partition == '1g.10gb'");
    case.start_with("first", part());
    NVIDIA.await_problem("partitions are withheld for 2 minutes");
    let version: Value = serde_json::from_str(&kubectl(&["get", "--raw", "/version"])).unwrap();
    let minor = text(&version["gitVersion"]).split('.').nth(1).unwrap().parse::<u32>().unwrap();
    let runs = if minor >= 35 {
        case.await_event("first", "CannotMake");
        "first"
    } else {
        case.await_event("first", &format!("cannot set up device {BROKEN}"));
        NVIDIA.await_tainted(24);
        case.end("first");
        NVIDIA.await_tainted(25);
        case.start_with("second", part());
        "second"
    };
    case.await_running(runs);
    assert_contains(&case.allocated(runs)[0], SOUND);
    assert_eq!(nvidia::modes(&tree, 0x2a).unwrap().instances.len(), 1);
    assert_eq!(nvidia::modes(&tree, 0x18).unwrap(), Modes::default());
    assert_eq!(NVIDIA.held().len(), 1);
}
