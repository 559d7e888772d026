//! Hardware that is more than a few whole devices on one node: TPU slices, large hosts and shares.

use super::workload::*;
use crate::harness::*;

#[test]
fn a_tpu_job_gets_one_whole_slice_and_each_pod_its_rank_and_peers() {
    let case = Case::new();
    case.two_tpu_hosts();
    let taints = usual_tolerations();
    let tpus = json!({"name": "tpu", "kind": "tpu", "stage": "validated", "tolerations": taints});
    ready_class(&case, "slice", json!({"implementations": [tpus]}));
    case.apply(&bare_pod("lone", template("slice", 4)));
    await_held_back(&case, "lone", 1, "has no slice of exactly 4 devices");
    let mut worker = template("slice", 4);
    worker["spec"]["subdomain"] = "workers".into();
    case.apply(&job("train", 2, worker));
    await_held_back(&case, "train", 2, "has no fabric that is large enough");

    AMD.label(&format!("{TPU_POOL}={}", NVIDIA.name));
    for (rank, pod) in await_running_on(&case, "train", &[NVIDIA, AMD]).iter().enumerate() {
        let seen = case.sh(pod, "echo $TPU_WORKER_ID $TPU_WORKER_HOSTNAMES");
        assert_eq!(seen, format!("{rank} train-0.workers,train-1.workers"));
    }
}

#[test]
fn a_pod_of_sixteen_is_kept_off_a_node_that_would_stall_the_scheduler() {
    let case = Case::new();
    for node in [NVIDIA, AMD] {
        case.simulate(node, "trn2x16", 16);
    }
    let taints = usual_tolerations();
    let chips =
        json!({"name": "chips", "runtime": "neuron", "stage": "validated", "tolerations": taints});
    ready_class(&case, "large", json!({"implementations": [chips]}));
    let mut single = template("large", 1);
    single["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": NVIDIA.name});
    case.apply(&bare_pod("single", single));
    await_running_on(&case, "single", &[NVIDIA]);

    let linux = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]});
    let required = |expressions: Value| {
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": expressions}]});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})
    };
    let mut whole = template("large", 16);
    whole["spec"]["affinity"] = required(json!([linux]));
    case.apply(&bare_pod("whole", whole));
    await_running_on(&case, "whole", &[AMD]);
    let avoids =
        json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [NVIDIA.name]});
    assert_eq!(case.pod("whole")["spec"]["affinity"], required(json!([linux, avoids])));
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
