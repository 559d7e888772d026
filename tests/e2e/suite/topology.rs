//! What the real scheduler makes of islands, groups and fabrics.

use polydra_sim::neuron;

use crate::harness::*;

fn from_template(case: &Case, name: &str, template: &str) {
    let mut pod = pod(name, &[name]);
    pod["spec"]["resourceClaims"] = json!([{"name": name, "resourceClaimTemplateName": template}]);
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": AMD.name});
    case.apply(&pod);
    case.await_running(name);
}

fn chips(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|chip| format!("neuron-{}", neuron::serial(chip))).collect()
}

#[test]
fn four_connected_trainium_chips_on_a_fragmented_node_and_never_four_loose_ones() {
    let case = Case::new();
    case.simulate(AMD, "trn2x16", 16);
    case.apply_example("connected-sets.yaml");
    for chip in [1, 6, 15] {
        case.start_with(
            &format!("single{chip}"),
            some(1, &format!("a.id == '{}'", neuron::serial(chip))),
        );
    }
    ["single1", "single6", "single15"].iter().for_each(|pod| case.await_running(pod));

    case.start_with("loose", some(4, "a.model == 'trainium2'"));
    case.await_event("loose", "the Neuron runtime needs connected chips, and 0,2,3,4 are not");
    case.end("loose");

    from_template(&case, "connected", "four-connected-chips");
    assert_eq!(case.allocated("connected"), chips(8..12));
    assert_eq!(case.sh("connected", "cd /dev; echo neuron*"), "neuron10 neuron11 neuron8 neuron9");
}

#[test]
fn small_claims_use_up_a_broken_group_before_a_whole_one() {
    let case = Case::new();
    let tree = case.simulate(AMD, "trn2x16", 16);
    tree.facts(&neuron::dir(13), &[("stats/hardware/sram_ecc_uncorrected", "1")]).unwrap();
    AMD.await_tainted(1);
    for (pod, chip) in [("first", 12), ("second", 14)] {
        case.start_with(pod, some(1, "a.model == 'trainium2'"));
        case.await_running(pod);
        assert_eq!(case.allocated(pod), chips([chip]));
    }
}

#[test]
fn two_gpus_of_one_island_on_a_node_that_has_two() {
    let case = Case::new();
    case.simulate(AMD, "h100-nvl", 4);
    case.apply_example("connected-sets.yaml");
    case.run("single", "nvidia-0000-17-00-0");
    from_template(&case, "pair", "two-linked-gpus");
    assert_eq!(case.allocated("pair"), ["nvidia-0000-37-00-0", "nvidia-0000-b7-00-0"]);
}

#[test]
fn a_two_pod_job_waits_for_a_second_host_of_its_fabric_and_gets_its_ranks() {
    let case = Case::new();
    case.two_tpu_hosts();
    let example = std::fs::read_to_string(repo().join("examples/tpu-multi-host.yaml")).unwrap();
    // The suite's nodes are tainted as GPU nodes, and its containers cannot have more than it has.
    let example = example.replace("key: google.com/tpu, ", "").replace(", SYS_RESOURCE", "");
    case.try_kubectl(&["apply", "-f-"], &example).unwrap();

    let pods = || items(&["pods", "-n", &case.namespace]);
    let is_held_back = |pod: &Value| {
        pod["status"]["conditions"].to_string().contains("didn't match pod affinity rules")
    };
    let placed = wait_for("one pod to run and one to wait", pods, |pods| {
        pods.iter().any(is_ready) && pods.iter().any(is_held_back)
    });
    let first = text(&placed.iter().find(|pod| is_ready(pod)).unwrap()["spec"]["nodeName"]);
    [NVIDIA, AMD].iter().for_each(|node| node.label(&format!("{TPU_POOL}={first}")));

    let placed = wait_for("both pods to run", pods, |pods| pods.iter().all(is_ready));
    assert_ne!(placed[0]["spec"]["nodeName"], placed[1]["spec"]["nodeName"]);
    for (rank, pod) in placed.iter().enumerate() {
        let seen = case.sh(
            &text(&pod["metadata"]["name"]),
            "echo $HOSTNAME $TPU_WORKER_ID $TPU_WORKER_HOSTNAMES $TPU_HOST_BOUNDS",
        );
        assert_eq!(seen, format!("train-{rank} {rank} train-0.workers,train-1.workers 1,2,1"));
    }
}
