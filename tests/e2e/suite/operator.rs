//! Driver upgrades by the GPU Operator. The tests play its part, with its labels and its driver's
//! pod.

use std::time::Duration;

use crate::harness::*;

const STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
const OPERAND: &str = "nvidia.com/gpu.deploy.dcgm-exporter";

/// Runs a pod with a claim for this device. Its owner is a ConfigMap, which will not replace it.
fn run_controlled(case: &Case, name: &str, device: &str) {
    case.kubectl(&["create", "configmap", name]);
    let uid = &case.get(&format!("configmap/{name}"))["metadata"]["uid"];
    case.claim(name, only(device));
    let mut pod = pod(name, &[name]);
    pod["metadata"]["labels"] = json!({"app": name});
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "controller": true,
    }]);
    case.apply(&pod);
    case.await_running(name);
}

/// A driver's pod whose manager never finishes.
fn start_driver(case: &Case, digest: &str) {
    let mut manager = container("k8s-driver-manager", IDLE, json!([]));
    manager["securityContext"] = json!({"privileged": true});
    manager["env"] = json!([{"name": "DRIVER_CONFIG_DIGEST", "value": digest}]);
    let mut pod = pod("driver", &[]);
    pod["spec"]["nodeName"] = NVIDIA.name.into();
    pod["spec"]["initContainers"] = json!([manager]);
    case.apply(&pod);
}

fn with_loaded_driver(case: &Case) {
    let tree = case.hardware(NVIDIA);
    tree.write("sys/module/nvidia/refcnt", "3\n").unwrap();
    tree.write("run/nvidia/nvidia-driver.state", "loaded\n").unwrap();
    case.finally(|| [STATE, OPERAND].iter().for_each(|key| NVIDIA.label(&format!("{key}-"))));
}

fn is_left_alone(case: &Case, pod: &str) -> bool {
    let pod =
        case.try_kubectl(&["get", "pod", pod, "-o=jsonpath={.metadata.deletionTimestamp}"], "");
    pod.is_ok_and(|deleted_at| deleted_at.is_empty())
}

/// Checks that the pod is not evicted for longer than the agent waits between two checks.
#[track_caller]
fn assert_stays(case: &Case, pod: &str) {
    std::thread::sleep(Duration::from_secs(7));
    assert!(is_left_alone(case, pod), "{pod} was evicted");
}

#[track_caller]
fn await_node_event(message: &str) {
    wait_for(message, || NVIDIA.events(), |events| events.contains(message));
}

#[test]
fn an_upgrade_evicts_our_pods_within_their_budgets_and_names_those_that_block_it() {
    let case = Case::new();
    with_loaded_driver(&case);
    let (namespace, gpus) = (&case.namespace, NVIDIA.await_published(8));
    run_controlled(&case, "serving", &gpus[0]);
    run_controlled(&case, "guarded", &gpus[1]);
    run_controlled(&case, "elsewhere", AMD.first);
    case.run("bare", &gpus[2]);
    case.kubectl(&[
        "create",
        "poddisruptionbudget",
        "guarded",
        "--selector=app=guarded",
        "--min-available=1",
    ]);

    NVIDIA.label(&format!("{STATE}=pod-deletion-required"));
    await_node_event(&format!("upgrade: {namespace}/bare (it has no controller"));
    assert!(is_left_alone(&case, "serving"));

    NVIDIA.label(&format!("{STATE}=pod-restart-required"));
    case.end("bare");
    await_node_event(&format!("EvictedForDriverUpgrade evicted {namespace}/serving"));
    await_node_event(&format!(
        "upgrade: {namespace}/guarded (Cannot evict pod as it would violate"
    ));
    NVIDIA.await_published(0);
    assert!(is_left_alone(&case, "guarded"));

    case.kubectl(&["delete", "poddisruptionbudget", "guarded"]);
    wait_for("the GPUs to be free", || NVIDIA.held(), Vec::is_empty);
    assert!(is_left_alone(&case, "elsewhere"));
    NVIDIA.label(&format!("{STATE}=validation-required"));
    NVIDIA.await_published(8);
}

#[test]
fn without_the_upgrade_policy_only_a_new_driver_evicts_and_not_a_restart_or_a_mig_change() {
    let case = Case::new();
    with_loaded_driver(&case);
    run_controlled(&case, "serving", NVIDIA.first);

    start_driver(&case, "loaded");
    NVIDIA.label(&format!("{OPERAND}=paused-for-driver-upgrade"));
    assert_stays(&case, "serving");
    case.end("driver");

    NVIDIA.label(&format!("{OPERAND}=paused-for-mig-change"));
    start_driver(&case, "new");
    assert_stays(&case, "serving");

    NVIDIA.label(&format!("{OPERAND}=paused-for-driver-upgrade"));
    wait_for("the GPU to be free", || NVIDIA.held(), Vec::is_empty);

    // A manager that has failed lifts its pause, and no pod may slip in before its next try.
    NVIDIA.label(&format!("{OPERAND}=true"));
    NVIDIA.await_problem("paused by its vendor's driver upgrade");
    assert_eq!(NVIDIA.published(), [""; 0]);
    case.end("driver");
    NVIDIA.await_published(8);
}

#[test]
fn an_agent_can_evict_only_the_pods_of_its_node() {
    let case = Case::new();
    for node in [NVIDIA, AMD] {
        case.run(node.name, node.first);
    }
    let evict = |flags: &[&str], pod: &str, labels: Value| {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": pod, "labels": labels},
        });
        let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction?dryRun=All", case.namespace);
        try_kubectl(&[flags, &["create", "--raw", &path, "-f-"]].concat(), &eviction.to_string())
    };
    let (agent, labelled) =
        (format!("--token={}", AMD.agent_token()), json!({"polydra.dev/evicted-by": "agent"}));
    evict(&[&agent], AMD.name, labelled.clone()).unwrap();
    assert_contains(
        &evict(&[&agent], NVIDIA.name, labelled).unwrap_err(),
        "may evict only the pods of node node2",
    );
    assert_contains(
        &evict(&[&agent], NVIDIA.name, json!({})).unwrap_err(),
        "must label an eviction",
    );
    evict(&[], NVIDIA.name, json!({})).unwrap();
}
