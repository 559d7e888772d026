//! What the real scheduler makes of the form in which shares and parts are published.

use std::collections::BTreeSet;

use polydra_sim::nvidia;

use crate::harness::*;

const NVIDIA_GPU: &str = "a.vendor == 'nvidia'";

#[test]
fn shares_spread_and_no_claim_for_several_shared_gpus_crashes_the_scheduler() {
    let (case, crashes) = (Case::new(), scheduler_crashes());
    case.configure("sharing: [{devices: {vendor: nvidia}, by: shares, shares: 4}]");
    NVIDIA.await_published(32);
    let claims = ["a", "b", "c", "d"];
    claims.iter().for_each(|name| drop(case.claim(name, some(1, NVIDIA_GPU))));
    case.apply(&pod("four", &claims));
    case.start_with("pair", some(2, NVIDIA_GPU));
    let gpus = ["four", "pair"].map(|pod| {
        case.await_running(pod);
        case.usable_gpus(pod)
    });
    assert_eq!(BTreeSet::from_iter(gpus.iter().flat_map(|gpus| gpus.split(' '))).len(), 6);
    case.kubectl(&["delete", "pods,resourceclaims", "--all"]);

    case.configure("sharing: [{devices: {vendor: nvidia}, by: memory}]");
    NVIDIA.await_published(8);
    case.start_with("pair", some(2, NVIDIA_GPU));
    case.await_running("pair");
    if *MINOR == 34 {
        NVIDIA.await_problem("would crash the scheduler of Kubernetes 1.34");
    }
    assert_eq!(scheduler_crashes(), crashes);
}

#[test]
fn whole_gpus_come_before_parts_and_a_fault_rewrites_only_its_own_slices() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    case.configure("partitions: [{devices: {vendor: nvidia}, onDemand: true}]");
    NVIDIA.await_published(8 * 26);
    // Older schedulers take slices in no order.
    if *MINOR >= 36 {
        case.start_with("part", some(1, "a.partition == '3g.40gb'"));
        case.await_running("part");
        case.start_with("four", some(4, NVIDIA_GPU));
        case.await_running("four");
        let devices = case.allocated("four");
        assert!(devices.iter().all(|name| !name.contains("--")), "{devices:?}");
        case.kubectl(&["delete", "pods,resourceclaims", "--all"]);
        wait_for("an empty ledger", || NVIDIA.held(), Vec::is_empty);
    }

    let before = NVIDIA.slices();
    nvidia::raise_xid(&tree, 0x2a, 48, None).unwrap();
    NVIDIA.await_tainted(26);
    let after = NVIDIA.slices();
    nvidia::set_readings(&tree, "2a:00.0 recovery-action 0").unwrap();
    NVIDIA.await_tainted(0);
    let rewritten = after.iter().filter(|slice| !before.contains(slice)).count();
    assert!(before.len() >= 3 && (1..=2).contains(&rewritten), "{rewritten} of {}", before.len());
    assert_eq!(after[0]["spec"]["pool"], before[0]["spec"]["pool"]);
}
