//! The controller's account. `classes::images` has what it may do to a pod.

use super::account::*;
use crate::harness::*;

fn controller() -> Account {
    Account::of_chart("polydra-controller")
}

#[test]
fn the_controller_can_write_only_selectors_and_only_under_the_names_of_a_class() {
    let _case = Case::new();
    let owned = |class: &Value, owner: &str| {
        let owners = json!([{
            "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass", "name": owner,
            "uid": "a",
        }]);
        with_metadata(class, "ownerReferences", owners)
    };
    let create = |name: &str, owner: &str, spec: Value| {
        controller().create(&owned(&resource("DeviceClass", name, spec), owner))
    };
    let selectors = || json!({"selectors": [{"cel": {"expression": "true"}}]});
    for name in ["own", "own.runtime.cuda", "own.impl.h100"] {
        create(name, "own", selectors()).unwrap();
    }
    let shipped = get(&["deviceclass/gpu.polydra.dev"]);
    for refused in [
        create("other", "own", selectors()),
        create("gpu.example.com", "gpu", selectors()),
        create("gpu.example.com", "gpu.example.com", selectors()),
        controller().replace(&owned(&shipped, "gpu")),
    ] {
        assert_refused(refused, "only the DeviceClasses that an AcceleratorClass owns");
    }
    let config = json!({"config": [{"opaque": env_config(&[], json!({"A": "b"}))["opaque"]}]});
    assert_refused(create("own", "own", config), "only selectors");
    let enforcing = |driver: &str, mut parameters: Value| {
        parameters["enforced"] = json!(["memory"]);
        let opaque = json!({"driver": driver, "parameters": parameters});
        create("own", "own", json!({"config": [{"opaque": opaque}]}))
    };
    enforcing("polydra.dev", json!({"kind": "DeviceConfig"})).unwrap();
    assert_refused(enforcing("polydra.dev", json!({"env": {"A": "b"}})), "only selectors");
    assert_refused(enforcing("gpu.example.com", json!({})), "only selectors");
}

#[test]
fn the_controller_and_its_job_can_give_a_class_only_its_own_resource_and_cannot_change_the_token() {
    const OURS: &str = "deviceclass/gpu.nvidia.com.polydra.dev";
    let case = Case::new();
    helm_upgrade(&[]);
    install_hooks(&case);
    let spec = json!({"extendedResourceName": "example.com/gpu"});
    case.apply_globally(&resource("DeviceClass", "gpu.example.com", spec));
    let named = |resource: Value| json!({"spec": {"extendedResourceName": resource}});
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "amd.com/gpu"}}});
    for account in [controller(), Account::of_chart("polydra-controller-once")] {
        // Given a name and no manifest, kubectl would read the object first.
        let patch = |object: &str, patch: Value| {
            let object = get(&["-n=polydra", object]).to_string();
            let args =
                ["patch", "-f-", "--dry-run=server", "--type=merge", "-p", &patch.to_string()];
            account.kubectl(&args, &object)
        };
        let token = || patch("secret/polydra-telemetry", json!({"data": {"token": "bmV3"}}));
        let is_refused = |answer: &Answer| {
            answer.as_ref().is_err_and(|error| error.contains("but not change one"))
        };
        wait_for("the policies", token, is_refused).unwrap_err();
        patch(OURS, named(Value::Null)).unwrap();
        patch("deviceclass/gpu.example.com", annotated("polydra.dev/touched")).unwrap();
        for refused in [
            patch(OURS, named("amd.com/gpu".into())),
            patch(OURS, annotated("polydra.dev/extended-resource")),
            patch(OURS, json!({"spec": {"selectors": null}})),
            patch("deviceclass/gpu.polydra.dev", named(GPU.into())),
            patch("deviceclass/gpu.example.com", named(Value::Null)),
        ] {
            assert_refused(refused, "the resource names of the chart's");
        }
    }
}

#[test]
fn the_controller_can_create_only_what_its_work_needs() {
    let case = Case::new();
    let create = |object: &Value| controller().create(object);
    let lease = |name: &str| {
        json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "namespace": "polydra"},
        })
    };
    // Admission comes before the store finds that this exists.
    if let Err(error) = create(&lease("polydra-controller")) {
        assert_contains(&error, "already exists");
    }
    assert_refused(create(&lease("other")), "only its own Lease");

    let event = |kind: &str, source: &str| {
        let namespace = &case.namespace;
        json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": namespace},
            "involvedObject": {"kind": kind, "name": "a", "namespace": namespace},
            "source": {"component": source},
        })
    };
    create(&event("Pod", "polydra-controller")).unwrap();
    let mut reported = event("Pod", "polydra-controller");
    reported["reportingComponent"] = "kubelet".into();
    for refused in [event("Service", "polydra-controller"), event("Pod", "kubelet"), reported] {
        assert_refused(create(&refused), "only of pods, and in its own name");
    }

    let template =
        resource("ResourceClaimTemplate", "a", json!({"spec": {"devices": some(1, "true")}}));
    let template = with_metadata(&template, "namespace", "polydra".into());
    create(&template).unwrap();
    let stored = controller().kubectl(&["create", "-f-"], &template.to_string());
    assert_refused(stored, "only as a dry run");
}

#[test]
fn the_controller_cannot_turn_the_canary_policy_on_other_objects() {
    const POLICY: &str = "validatingadmissionpolicy/polydra-canaries";
    const WIDENED: &str = "widened";
    let case = Case::new();
    let set = |spec: &Value| {
        let patch = json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string();
        // Given a name and no manifest, kubectl would read it first, which this account cannot.
        let policy = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": "polydra-canaries"},
        });
        let args = ["patch", "-f-", "--type=json", "-p", &patch];
        controller().kubectl(&args, &policy.to_string()).unwrap();
    };
    let claim = resource("ResourceClaim", "a", json!({"devices": some(1, "true")}));
    let create =
        |object: &Value| try_kubectl(&["create", "--dry-run=server", "-f-"], &object.to_string());
    let before = get(&[POLICY])["spec"].clone();
    case.finally(move || {
        set(&before);
        wait_for("the policy as it was", || create(&claim), Result::is_ok).unwrap();
    });

    let everything = json!({
        "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"],
    });
    set(&json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [everything]},
        "validations": [{"expression": "false", "message": WIDENED}],
    }));
    let canary = json!({"requests": [request("gpu", json!({"deviceClassName": "a.impl.b"}))]});
    let canary = resource("ResourceClaim", "a", json!({"devices": canary}));
    let is_widened = |answer: &Answer| answer.as_ref().is_err_and(|error| error.contains(WIDENED));
    wait_for("the widened policy", || create(&canary), is_widened).unwrap_err();
    // Were the binding wider, this would be refused: by the rule, or by grants that fail on it.
    create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})).unwrap();
}
