//! A named claim that is allocated anew while the kubelet still counts it as prepared.

use crate::harness::*;

const FIRST_GPU: &str = "/dev/dri/renderD128";
const SECOND_GPU: &str = "/dev/dri/renderD136";

/// Leaves the claim `named` without an allocation, and a container on the GPU that it had. Returns
/// a command of the node that lets that container end.
fn delete_its_first_pod_by_force(case: &Case) -> String {
    // The kubelet unprepares for a vanished pod once a minute, counted from its start.
    AMD.restart_kubelet();
    let any = json!({"deviceClassName": "amd.polydra.dev"});
    case.claim("named", json!({"requests": [request("gpu", any)]}));
    case.apply(&pod("old", &["named"]));
    case.await_running("old");
    assert_eq!(case.usable_gpus("old"), FIRST_GPU);

    // The kubelet would kill it within two seconds.
    let resume = case.stop_shim(AMD, "old");

    case.kubectl(&["delete", "pod/old", "--force"]);
    let allocation = || case.get("resourceclaim/named")["status"]["allocation"].clone();
    wait_for("the claim to be deallocated", allocation, Value::is_null);
    resume
}

/// The kubelet repeats a failed prepare only after a minute, or when the pod changes.
fn await_other_tenant(case: &Case) {
    let mut nudges = 0;
    wait_until("the other tenant's pod", || {
        nudges += 1;
        case.kubectl(&["annotate", "--overwrite", "pod/other", &format!("nudge={nudges}")]);
        is_ready(&case.pod("other"))
    });
    assert_eq!(case.usable_gpus("other"), FIRST_GPU);
}

#[test]
fn its_next_pod_gets_the_new_gpu_and_another_tenant_the_old_one_once_that_is_unused() {
    let case = Case::new();
    let end_old = delete_its_first_pod_by_force(&case);
    case.start("other", AMD.first);
    case.await_event("other", "is still held by claim named");
    case.apply(&pod("new", &["named"]));
    case.await_running("new");
    assert_eq!(case.usable_gpus("new"), SECOND_GPU);
    assert_eq!(case.pod("new")["status"]["containerStatuses"][0]["restartCount"], 0);
    assert!(!is_ready(&case.pod("other")), "the old container still has that GPU");

    AMD.sh(&end_old);
    await_other_tenant(&case);
}

#[test]
fn the_hook_stops_its_next_pod_from_starting_on_the_old_gpu_when_nothing_else_has_noticed() {
    let case = Case::new();
    let end_old = delete_its_first_pod_by_force(&case);
    case.allocated_claim("other", AMD, AMD.first);
    case.apply(&pod("new", &["named"]));
    case.await_running("new");
    assert_eq!(case.usable_gpus("new"), SECOND_GPU);
    let refused = &case.pod("new")["status"]["containerStatuses"][0]["lastState"]["terminated"];
    assert_contains(&text(&refused["message"]), "claim named is no longer allocated the devices");

    AMD.sh(&end_old);
    case.apply(&pod("other", &["other"]));
    await_other_tenant(&case);

    // A further pod of the same allocation is let in at once, and needs no agent to restart.
    case.apply(&pod("beside", &["named"]));
    case.await_running("beside");
    assert_eq!(case.pod("beside")["status"]["containerStatuses"][0]["restartCount"], 0);
    case.finally(|| AMD.start_agent());
    AMD.stop_agent();
    case.restart_container("beside");
    assert_eq!(case.usable_gpus("beside"), SECOND_GPU);
}

/// The kubelet makes this call too early when its minute is up just after a forced deletion.
#[test]
fn a_claim_is_not_released_while_its_container_runs_or_the_runtime_cannot_say() {
    let case = Case::new();
    let running = [case.run("running", AMD.first)];
    let unused = [case.allocated_claim("unused", AMD, AMD.second)];
    assert_eq!(AMD.prepare(&unused)[0].error, "");
    assert_contains(&AMD.try_unprepare(&running)[0], "a container still runs");

    case.finally(|| AMD.service("start", "containerd"));
    AMD.service("stop", "containerd");
    assert_contains(&AMD.try_unprepare(&running)[0], "cannot tell whether a container");
    AMD.service("start", "containerd");
    wait_for("the other claim's release", || AMD.try_unprepare(&unused), |errors| errors == &[""]);
    assert_eq!(AMD.held(), [running[0].uid.clone()]);
}
