//! Partitions that are made while the scheduler waits, and those that cannot be made.

mod abandoned;
#[path = "../../../compatibility/checks/claim_wire.rs"]
mod claim_wire;
mod scheduler;

use polydra_sim::nvidia;
use serde_json::json;

use self::scheduler::{Scheduler, await_undone, start};
use crate::node::*;

const WITH_CONDITIONS: &str = "v1.36.3";
const MADE: &str = "polydra.dev/PartitionReady=True Made";
const DEFERRED: &str = "polydra.dev/PartitionReady=True Deferred";

fn fail_creation(node: &SimulatedNode, fails: bool) {
    let line = if fails { "nvmlDeviceCreateGpuInstance 23\n" } else { "" };
    node.tree.write(".polydra-sim/nvml-faults", line).unwrap();
}

/// Waits until just these devices have no taint, and the node's status says why.
#[track_caller]
fn await_withheld(scheduler: &Scheduler, except: &[&str]) {
    let untainted = || {
        let devices = scheduler.published().into_iter().filter(|entry| entry["taints"].is_null());
        Vec::from_iter(devices.map(|entry| entry["name"].clone()))
    };
    wait_for("the partitions to be withheld", untainted, |names| names == except);
    let status = || scheduler.api.get("acceleratornodes", NODE).unwrap_or_default();
    let problems = || status()["status"]["problems"].to_string();
    wait_for("the cause", problems, |text| text.contains("withheld for 2 minutes, because"));
}

#[test]
fn a_partition_is_made_before_its_pod_is_bound_and_the_kubelet_gets_that_one() {
    let ((mut node, scheduler), half) = (start(WITH_CONDITIONS), part("3g.40gb", 4));
    node.register();
    scheduler.nominate("claim", &half);
    scheduler.await_answer("claim", MADE);
    assert_eq!((node.instances(), node.spec("claim")), ([half.clone()].into(), None));
    assert!(scheduler.entry("claim")["data"].is_null(), "data would prove a prepare");

    scheduler.stop_waiting("claim");
    let changes = nvidia::journal(&node.tree);
    assert_eq!(node.prepare("claim"), Outcome::Done);
    assert_eq!(nvidia::journal(&node.tree), changes);
    wait_until("the facts", || scheduler.entry("claim")["data"].is_object());
    assert_eq!(scheduler.entry("claim")["conditions"][0]["reason"], "Made");

    // An older agent's write drops the condition, and a second pod then waits for it.
    scheduler.nominate("claim", &half);
    scheduler.await_answer("claim", DEFERRED);
    scheduler.deallocate("claim");
    assert!(node.refusal_of(GPU).contains("still holds"));
    assert_eq!(node.unprepare("claim"), Outcome::Done);
    await_undone(&node, "claim");

    let requests = scheduler.api.requests().into_iter();
    let mut claim_reads = requests.filter(|request| request.resource == "resourceclaims");
    assert!(claim_reads.all(|request| !request.name.is_empty()), "it read other nodes' claims");
}

#[test]
fn the_prepare_makes_the_partition_of_a_pod_that_was_bound_without_waiting() {
    let ((mut node, scheduler), half) = (start(WITH_CONDITIONS), part("3g.40gb", 4));
    node.register();
    scheduler.allocate("claim", &half);
    assert_eq!(node.prepare("claim"), Outcome::Done);
    assert_eq!(node.instances(), [half].into());
    assert_eq!(node.unprepare("claim"), Outcome::Done);
    await_undone(&node, "claim");
}

#[test]
fn a_partition_that_cannot_be_made_fails_the_binding_and_is_withheld_until_one_is_made() {
    let ((mut node, scheduler), earlier) = (start(WITH_CONDITIONS), part("1g.10gb", 0));
    scheduler.nominate("earlier", &earlier);
    scheduler.await_answer("earlier", MADE);
    fail_creation(&node, true);
    scheduler.nominate("claim", &part("3g.40gb", 4));
    let cause = scheduler.await_answer("claim", "polydra.dev/PartitionFailed=True CannotMake");
    assert!(cause.contains(&format!("cannot set up device {GPU}")), "{cause}");
    wait_until("its reservation to go", || !node.record("claim").exists());
    await_withheld(&scheduler, &[GPU, &earlier]);
    // A partition that was made before the failure does not show that its cause has gone.
    assert_eq!(node.prepare("earlier"), Outcome::Done);
    assert_eq!(node.unprepare("earlier"), Outcome::Done);
    await_undone(&node, "earlier");
    await_withheld(&scheduler, &[GPU]);

    fail_creation(&node, false);
    scheduler.nominate("tolerant", &part("3g.40gb", 4));
    scheduler.await_answer("tolerant", MADE);
    wait_until("the taints to go", || {
        scheduler.published().iter().all(|entry| entry["taints"].is_null())
    });
}

#[test]
fn without_binding_conditions_a_failed_prepare_withholds_the_partitions_from_later_claims() {
    let ((mut node, scheduler), half) = (start("v1.34.3"), part("3g.40gb", 4));
    assert!(scheduler.published().iter().all(|entry| entry["bindingConditions"].is_null()));
    fail_creation(&node, true);
    let uid = node.claim(&half, json!({}));
    assert!(matches!(node.prepare(&uid), Outcome::Refused(_)));
    await_withheld(&scheduler, &[GPU, &half]);
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    await_withheld(&scheduler, &[GPU]);

    let requests = scheduler.api.requests();
    let mut selectors = requests.iter().filter_map(|request| request.parameter("fieldSelector"));
    assert!(selectors.all(|fields| !fields.contains("nominated")));
}

#[test]
fn a_claim_waits_for_a_holder_in_its_way_and_its_own_fault_is_left_to_the_kubelet() {
    let (mut node, scheduler) = start(WITH_CONDITIONS);
    let holder = node.hold(GPU);
    scheduler.nominate("claim", &part("3g.40gb", 4));
    let cause = scheduler.await_answer("claim", "polydra.dev/PartitionReady=False Held");
    assert!(cause.contains(&holder), "{cause}");

    let sliced = json!({"driver": "polydra.dev", "parameters": {
        "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig",
        "settings": {"nvidia": {"timeSlice": "long"}},
    }});
    scheduler.nominate("faulty", &part("3g.40gb", 0));
    scheduler.edit("faulty", |claim| {
        claim["status"]["allocation"]["devices"]["config"] = json!([{"opaque": sliced}]);
    });
    assert!(scheduler.await_answer("faulty", DEFERRED).contains("timeSlice"));

    assert_eq!(node.unprepare(&holder), Outcome::Done);
    scheduler.await_answer("claim", MADE);
    assert_eq!(node.instances(), [part("3g.40gb", 4)].into());
    assert!(scheduler.published().iter().all(|entry| entry["taints"].is_null()));
}
