//! Every route to a canary, from inside and outside its namespaces.

use super::class::*;
use crate::harness::*;

const BINDING: &str = "validatingadmissionpolicybinding/polydra-canaries";

/// A claim and a template for each way of naming the DeviceClass in each API version served.
fn routes(device_class: &str) -> Vec<Value> {
    let served = kubectl(&["api-versions"]);
    let mut routes = Vec::new();
    for version in ["v1", "v1beta2", "v1beta1"].map(|name| format!("resource.k8s.io/{name}")) {
        let exactly = |name, class| match version.ends_with("v1beta1") {
            true => json!({"name": name, "deviceClassName": class}),
            false => json!({"name": name, "exactly": {"deviceClassName": class}}),
        };
        let plain = "accelerator.polydra.dev";
        let choices = json!([
            {"name": "a", "deviceClassName": plain}, {"name": "b", "deviceClassName": device_class},
        ]);
        let mut shapes = vec![json!([exactly("a", plain), exactly("b", device_class)])];
        // Before 1.34, `firstAvailable` needs a gate.
        if RESOURCE_API.ends_with("/v1") {
            shapes.push(json!([{"name": "gpu", "firstAvailable": choices}]));
        }
        for requests in shapes.into_iter().filter(|_| served.lines().any(|line| line == version)) {
            let spec = json!({"devices": {"requests": requests}});
            for (kind, spec) in
                [("ResourceClaimTemplate", json!({"spec": spec})), ("ResourceClaim", spec)]
            {
                routes.push(json!({
                    "apiVersion": version, "kind": kind, "metadata": {"name": "route"},
                    "spec": spec,
                }));
            }
        }
    }
    routes
}

fn try_out(case: &Case, object: &Value) -> Result<String, String> {
    case.try_kubectl(&["create", "--dry-run=server", "-f-"], &object.to_string())
}

#[track_caller]
fn assert_refused(case: &Case, device_class: &str) {
    for route in routes(device_class) {
        let refusal = try_out(case, &route).expect_err(&route.to_string());
        assert_contains(&refusal, &format!("{} may not use {device_class}:", case.namespace));
    }
}

#[test]
fn only_its_namespaces_reach_a_canary_by_any_route() {
    let (outsider, pilot) = (Case::new(), Case::new());
    assert_refused(&outsider, "routes.impl.mi300x");
    let class = Class::create(&pilot, "routes", rollout("canary", &pilot.namespace));
    class.await_ready("Generated");

    assert_refused(&outsider, "routes.impl.mi300x");
    for (case, name) in [(&pilot, "routes.impl.mi300x"), (&outsider, "routes.impl.h100")] {
        routes(name).iter().for_each(|route| drop(try_out(case, route).unwrap()));
    }
    for containers in ["containers", "initContainers"] {
        let (mut implicit, mut asking) = (pod("implicit", &[]), container("ask", IDLE, json!([])));
        asking["resources"] =
            json!({"limits": {"deviceclass.resource.kubernetes.io/routes.impl.mi300x": 1}});
        implicit["spec"][containers] = json!([asking]);
        assert_contains(
            &try_out(&outsider, &implicit).unwrap_err(),
            "in a claim, not as the resource",
        );
    }
    let narrowed =
        json!([{"cel": {"expression": "device.attributes['polydra.dev'].model == 'mi300x'"}}]);
    let narrowed = request("gpu", json!({"deviceClassName": "routes", "selectors": narrowed}));
    outsider.start_with("narrowed", json!({"requests": [narrowed]}));
    outsider.start_with("runtime", one_of("routes.runtime.rocm"));
    pilot.start_with("pilot", one_of("routes.impl.mi300x"));
    pilot.await_running("pilot");
    assert_eq!(pilot.allocated("pilot"), [AMD.first]);
    ["narrowed", "runtime"].into_iter().for_each(|pod| await_no_device(&outsider, pod));

    class.set_stage(1, "retired");
    assert_refused(&outsider, "routes.impl.mi300x");
    pilot.start_with("retired", one_of("routes.impl.mi300x"));
    await_no_device(&pilot, "retired");

    class.patch(json!({"op": "remove", "path": "/spec/implementations/1"}));
    class.await_ready("Generated");
    await_eq(|| class.device_classes(), ["routes", "routes.impl.h100"]);
    assert_refused(&pilot, "routes.impl.mi300x");
    assert!(is_ready(&pilot.pod("pilot")));
}

#[test]
fn what_was_made_before_a_demotion_gets_no_device_and_what_runs_goes_on() {
    let case = Case::new();
    let class = Class::create(&case, "demoted", rollout("validated", "pilot"));
    class.await_ready("Generated");
    let devices = one_of("demoted.impl.mi300x");
    case.apply(&resource("ResourceClaimTemplate", "early", json!({"spec": {"devices": devices}})));
    case.claim("early", devices.clone());
    case.start_with("running", devices);
    case.await_running("running");

    class.set_stage(1, "canary");
    let mut templated = pod("templated", &["gpu"]);
    templated["spec"]["resourceClaims"] =
        json!([{"name": "gpu", "resourceClaimTemplateName": "early"}]);
    case.apply(&templated);
    case.apply(&pod("claimed", &["early"]));
    for pod in ["templated", "claimed"] {
        case.await_event(pod, "may not use demoted.impl.mi300x");
    }
    assert_eq!(case.get("resourceclaim/early")["status"]["allocation"], Value::Null);
    assert!(is_ready(&case.pod("running")));
    case.end("running");
}

#[test]
fn a_canary_has_no_device_class_while_its_policy_is_not_enforced() {
    let case = Case::new();
    let class = Class::create(&case, "unguarded", rollout("canary", "pilot"));
    class.await_ready("Generated");
    let set_action = |action: &str| {
        let patch = json!({"spec": {"validationActions": [action]}}).to_string();
        kubectl(&["patch", BINDING, "--type=merge", "-p", &patch]);
    };
    case.finally(move || set_action("Deny"));
    set_action("Audit");
    assert_contains(
        &class.await_ready("Unguarded").to_string(),
        "polydra-canaries is not enforced",
    );
    await_eq(|| class.device_classes(), ["unguarded", "unguarded.impl.h100"]);

    set_action("Deny");
    class.await_ready("Generated");
    await_eq(|| class.device_classes().len(), 3);
    assert_refused(&case, "unguarded.impl.mi300x");
}
