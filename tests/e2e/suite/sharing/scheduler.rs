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
fn a_request_for_gpus_gets_whole_ones_beside_parts_and_shares() {
    let case = Case::new();
    let rules = format!(
        "partitions: [{{devices: {{vendor: nvidia}}, onDemand: true}}]\n\
         sharing: [{{devices: {{name: {}}}, by: shares, shares: 4}}]",
        AMD.first
    );
    case.configure(&rules);
    NVIDIA.await_published(8 * 26);
    AMD.await_published(7 + 4);
    case.start_with("part", some(1, "a.partition == '3g.40gb'"));
    case.await_running("part");
    let assert_whole = |pod: &str, count: usize| {
        case.await_running(pod);
        assert_eq!(case.usable_gpus(pod).split(' ').count(), count, "{pod}");
        let names = case.sh(pod, "env | grep -o '^POLYDRA_DEVICE_[^=]*'");
        assert!(names.lines().count() == count && !names.contains("__"), "{pod}: {names}");
        assert_eq!(case.sh(pod, "env | grep -c ^POLYDRA_SHARE_ || true"), "0", "{pod}");
        case.end(pod);
    };
    for (pod, count) in [("nvidia", 4), ("gpu", 7), ("amd", 7)] {
        case.start_with(pod, of_class(&format!("{pod}.polydra.dev"), count));
        assert_whole(pod, count);
    }
    case.apply(&old_pod("old", GPU, 4));
    assert_whole("old", 4);
    let converted = polydra(&["convert"], &old_pod("converted", GPU, 4).to_string()).unwrap();
    case.try_kubectl(&["create", "-f-"], &converted).unwrap();
    assert_whole("converted", 4);

    // Each node has seven whole, free GPUs.
    case.start_with("eight", of_class("gpu.polydra.dev", 8));
    case.await_event("eight", "cannot allocate all claims");
    let mut part = some(1, "a.partition == '1g.10gb'");
    part["requests"][0]["exactly"]["deviceClassName"] = "nvidia.polydra.dev".into();
    for (pod, devices) in [("small", part), ("share", only(AMD.first))] {
        case.start_with(pod, devices);
        case.await_event(pod, "cannot allocate all claims");
        let answer = polydra(&["explain", pod, "-n", &case.namespace], "").unwrap();
        assert_contains(&answer, "to get one, name the class accelerator.polydra.dev");
    }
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
