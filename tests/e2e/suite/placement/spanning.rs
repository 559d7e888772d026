//! Hardware that is more than whole devices on one node: TPU slices, and shares.

use polydra_sim::tpu;

use super::workload::*;
use crate::harness::*;

#[test]
fn a_tpu_job_gets_one_whole_slice_and_each_pod_its_rank_and_peers() {
    const POOL: &str = "cloud.google.com/gke-nodepool";
    let case = Case::new();
    for node in [NVIDIA, AMD] {
        let tree = case.empty(node);
        case.finally(move || node.label(&format!("{POOL}-")));
        node.label(&format!("{POOL}={}", node.name));
        tpu::describe_slice(&tree, "v6e-8", "2x4", "2,2,1").unwrap();
        tpu::install(&tree, tpu::V6E, 4).unwrap();
        node.await_published(4);
    }
    let taints =
        ["nvidia.com/gpu", "amd.com/gpu"].map(|key| json!({"key": key, "operator": "Exists"}));
    let tpus = json!({"name": "tpu", "kind": "tpu", "stage": "validated", "tolerations": taints});
    ready_class(&case, "slice", json!({"implementations": [tpus]}));
    case.apply(&bare_pod("lone", template("slice", 4)));
    await_held_back(&case, "lone", 1, "has no slice of exactly 4 devices");
    let mut worker = template("slice", 4);
    worker["spec"]["subdomain"] = "workers".into();
    case.apply(&job("train", 2, worker));
    await_held_back(&case, "train", 2, "has no fabric that is large enough");

    AMD.label(&format!("{POOL}={}", NVIDIA.name));
    for (rank, pod) in await_running_on(&case, "train", &[NVIDIA, AMD]).iter().enumerate() {
        let seen = case.sh(pod, "echo $TPU_WORKER_ID $TPU_WORKER_HOSTNAMES");
        assert_eq!(seen, format!("{rank} train-0.workers,train-1.workers"));
    }
}

#[test]
fn notebooks_fill_a_shared_device_before_they_take_a_whole_one() {
    let case = Case::new();
    case.configure("sharing: [{devices: {pciBusID: '0000:18:00.0'}, by: shares, shares: 4}]");
    NVIDIA.await_published(11);
    let h100 = json!({"name": "h100", "model": "h100", "stage": "validated"});
    let spec = json!({"capabilities": {"allowShared": true}, "implementations": [h100]});
    ready_class(&case, "notebook", spec);
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| case.apply(&bare_pod(name, template("notebook", 1))));
    names.iter().for_each(|name| case.await_running(name));
    let is_shared = |name: &&&str| case.allocated(name)[0].starts_with(NVIDIA.first);
    assert_eq!(names.iter().filter(is_shared).count(), 4);
}
