//! Jobs whose pods have claims on a class from a template of their own.

use super::workload::*;
use crate::classes::class::Class;
use crate::harness::*;

#[test]
fn a_pod_does_not_start_on_another_vendor_than_its_peers_unless_it_asks_to() {
    let case = Case::new();
    Class::create(&case, "mixed", both_vendors_spec()).await_ready("Generated");
    let requests = [request("gpus", json!({"deviceClassName": "mixed", "count": 8}))];
    let spec = json!({"spec": {"devices": {"requests": requests}}});
    case.apply(&resource("ResourceClaimTemplate", "eight", spec));
    let mut worker = pod("worker", &["gpus"]);
    worker["spec"]["resourceClaims"] =
        json!([{"name": "gpus", "resourceClaimTemplateName": "eight"}]);
    let mut train = job("train", 2, json!({"metadata": {}, "spec": worker["spec"]}));
    train["spec"]["parallelism"] = 1.into();
    case.apply(&train);
    wait_for("the first pod", || pods_of(&case, "train"), |pods| pods.iter().any(is_ready));

    // The first pod has a whole node, so the scheduler can give the second only the other vendor.
    case.kubectl(&["patch", "job/train", "-p", r#"{"spec": {"parallelism": 2}}"#]);
    let pods = wait_for("the second pod", || pods_of(&case, "train"), |pods| pods.len() == 2);
    let (first, second) = (name_of(&pods[0]), name_of(&pods[1]));
    case.await_event(&second, "Job train would be split across vendors");
    case.await_event(&second, &format!("pod {first} has"));
    assert_eq!(case.pod(&second)["status"]["phase"], "Pending");

    let apart = r#"{"metadata": {"annotations": {"polydra.dev/job": ""}}}"#;
    case.kubectl(&["patch", "pod", &second, "-p", apart]);
    await_running_on(&case, "train", &[NVIDIA, AMD]);
}
