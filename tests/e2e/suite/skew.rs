//! A kubelet that is older than its control plane, as every rolling upgrade of a cluster has for a
//! while.

use crate::harness::*;

const AMD_GPU: &str = "amd.com/gpu";

/// By default this kubelet ignores the claim that the scheduler makes for an extended resource.
const OLDER: &str = "1.34.3";

#[test]
fn a_pod_waits_for_a_kubelet_that_will_prepare_its_extended_resource() {
    let case = Case::new();
    let offers_it = || AMD.offered_as(AMD_GPU) > 0;
    wait_until("the offer", offers_it);
    case.with_kubelet_version(AMD, OLDER);
    let version = || get(&["node", AMD.name])["status"]["nodeInfo"]["kubeletVersion"].clone();
    wait_for("the older kubelet", version, |version| *version == format!("v{OLDER}"));
    wait_until("the offer to be withdrawn", || !offers_it());

    case.apply(&old_pod("old", AMD_GPU, 1));
    case.await_event("old", "0/2 nodes are available");
    // Claims are served as ever, and so is the node whose kubelet is current.
    case.run("claim", AMD.second);
    assert_eq!(case.usable_gpus("claim"), "/dev/dri/renderD136");
    assert_eq!(case.run_old("current", GPU, 1), "/dev/nvidia2");
    assert_eq!(case.pod("old")["spec"]["nodeName"], Value::Null);
    assert_contains(&polydra(&["doctor"], "").unwrap_err(), AMD.name);

    AMD.replace_kubelet(&[]);
    case.await_running("old");
    assert_eq!(case.usable_gpus("old"), "/dev/dri/renderD128");
}
