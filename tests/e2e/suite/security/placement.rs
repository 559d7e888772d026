//! What the controller's account may do in order to place or nominate a pod.

use super::account::*;
use crate::harness::*;

const GATE: &str = "polydra.dev/placement";

#[test]
fn the_controller_can_place_only_a_gated_pod_and_touch_only_the_claims_of_placement() {
    let case = Case::new();
    let controller = Account::of_chart("polydra-controller");
    for (name, gate) in [("ours", GATE), ("queued", "example.com/queue")] {
        let mut pod = pod(name, &[]);
        pod["spec"]["schedulingGates"] = json!([{"name": gate}]);
        pod["spec"]["tolerations"] = json!([]);
        case.apply(&pod);
    }
    let claims = json!([{"name": "a", "resourceClaimName": "absent"}]);
    for (name, field, value, claims) in [
        ("waiting", "schedulerName", json!("absent"), &claims),
        ("claimless", "schedulerName", json!("absent"), &json!([])),
        ("bound", "nodeName", json!("absent"), &claims),
        ("held", "schedulingGates", json!([{"name": "example.com/queue"}]), &claims),
    ] {
        let mut pod = pod(name, &[]);
        pod["spec"][field] = value;
        pod["spec"]["resourceClaims"] = claims.clone();
        // No kubelet would confirm the end of the bound pod.
        pod["spec"]["terminationGracePeriodSeconds"] = 0.into();
        case.apply(&pod);
    }
    let patch = |pod: &str, subresource: &str, path: &str, value: Value| {
        let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
        let subresource = format!("--subresource={subresource}");
        let args = ["-n", &case.namespace, "patch", "pod", pod, &subresource, "--type=json"];
        controller.kubectl(&[&args[..], &["--dry-run=server", "-p", &patch]].concat(), "")
    };
    let tolerate = |key: &str| json!({"key": key, "operator": "Exists"});
    for (path, value) in [
        ("/spec/schedulingGates", json!([])),
        ("/spec/tolerations/-", tolerate("a")),
        ("/metadata/annotations", json!({"polydra.dev/placed": "{}"})),
    ] {
        patch("ours", "", path, value.clone()).unwrap();
        assert_refused(patch("queued", "", path, value), "may change only");
    }
    assert_refused(patch("ours", "", "/spec/tolerations/-", tolerate("")), "name their taint");
    assert_refused(
        patch("ours", "", "/metadata/annotations", json!({"a": "b"})),
        "may change only",
    );

    // kubectl reads a status before it patches it, which the controller has no need to.
    case.kubectl(&["create", "role", "reader", "--verb=get", "--resource=pods/status"]);
    let account = "--serviceaccount=polydra:polydra-controller";
    case.kubectl(&["create", "rolebinding", "reader", "--role=reader", account]);
    let reason = |pod| patch(pod, "status", "/status/conditions/0/reason", "Unschedulable".into());
    wait_for("the role", || reason("ours"), Result::is_ok).unwrap();
    let nominate = |pod, node: &str| patch(pod, "status", "/status/nominatedNodeName", node.into());
    nominate("waiting", "node1").unwrap();
    // From 1.35 the API server refuses this before it asks the policy.
    let cause = if *MINOR < 35 { "an unbound pod" } else { "already bound" };
    assert_refused(nominate("bound", "node1"), cause);
    let nominated = r#"-p={"status": {"nominatedNodeName": "node2"}}"#;
    case.kubectl(&["patch", "pod", "waiting", "--subresource=status", nominated]);
    nominate("waiting", "node1").unwrap();
    for refused in [
        nominate("claimless", "node1"),
        nominate("held", "node1"),
        nominate("waiting", ""),
        patch("waiting", "status", "/status/phase", "Failed".into()),
        patch("waiting", "status", "/metadata/labels", json!({"a": "b"})),
        reason("queued"),
        patch("ours", "status", "/status/phase", "Failed".into()),
        patch("ours", "status", "/status/conditions/0/status", "True".into()),
        patch("ours", "status", "/metadata/labels", json!({"a": "b"})),
    ] {
        assert_refused(refused, "only a gated pod's claims");
    }

    let claim = |fields: Value| {
        let devices = json!({"requests": [request("a", fields)]});
        let mut claim = resource("ResourceClaim", "a", json!({"devices": devices}));
        claim["metadata"] = json!({
            "name": "a", "namespace": case.namespace, "labels": {GATE: "uid"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "ours", "uid": "uid"}],
        });
        claim
    };
    let usual = claim(json!({"deviceClassName": "own"}));
    controller.create(&usual).unwrap();
    let ownerless = with_metadata(&usual, "ownerReferences", json!([]));
    assert_refused(controller.create(&ownerless), "only the claims of placement");
    let foreign = claim(json!({"deviceClassName": "gpu.example.com"}));
    assert_refused(controller.create(&foreign), "only for an AcceleratorClass");
    case.claim("tenants", some(1, "true"));
    let delete = ["-n", &case.namespace, "delete", "resourceclaim/tenants", "--dry-run=server"];
    assert_refused(controller.kubectl(&delete, ""), "only the claims of placement");
}
