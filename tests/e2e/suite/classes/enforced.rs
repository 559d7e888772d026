//! A class that requires enforced shares, from its DeviceClass to the record and `polydra top`.

use super::class::Class;
use super::records::await_records;
use crate::harness::*;

#[test]
fn a_class_gives_only_enforced_shares_and_the_record_says_so() {
    let case = Case::new();
    case.limiting_hardware();
    // The other node's devices are shared too, and its driver has no limits.
    case.configure("sharing: [{by: shares, shares: 4}]");
    NVIDIA.await_published(8);
    let capabilities = json!({"requireShared": true, "enforced": ["memory"]});
    let spec = json!({"anyImplementation": true, "capabilities": capabilities});
    let class = Class::create(&case, "enforced", spec);
    class.await_ready("Generated");
    class.await_status(|status| status["matching"] == 8);

    case.start_with("pod", of_class("enforced", 1));
    case.await_running("pod");
    let allocation = case.get("resourceclaim/pod")["status"]["allocation"]["devices"].take();
    assert_eq!(allocation["config"][0]["opaque"]["parameters"]["enforced"], json!(["memory"]));
    let device = await_records(&case, 1)[0]["devices"][0].take();
    assert_eq!(device["pool"], NVIDIA.name);
    assert_eq!(device["limits"], json!({"memory": "enforced", "compute": "none"}));

    let top = || polydra(&["top", "-n", &case.namespace], "").unwrap();
    wait_for("the share's use", top, |table| table.contains("/pod (0.25, 0.0/19.9Gi)"));
}
