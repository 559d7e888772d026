//! What keeps a pod waiting, other than the allocator.

use super::*;

#[test]
fn each_node_filter_is_named() {
    let mut world = fleet();
    world.ask(json!({"selectors": selectors("a.model == 'm80'")}));
    world.edit("nodes", "big")["spec"] =
        json!({"unschedulable": true, "taints": [{"key": "gpu", "effect": "NoSchedule"}]});
    world.expect("NodeFilter", "cordoned");
    world.job()["spec"]["tolerations"] =
        json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    world.expect("NodeFilter", "taint gpu:NoSchedule");
    world.job()["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    world.expect("Fits", "");
    let term =
        json!({"matchExpressions": [{"key": "size", "operator": "NotIn", "values": ["big"]}]});
    world.job()["spec"]["affinity"] = json!({"nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term, {}]},
    }});
    world.expect("NodeFilter", "node affinity");
    world.job()["spec"]["affinity"] = Value::Null;
    world
        .scheduler_says("0/2 nodes are available: 2 Insufficient cpu.")
        .expect("OtherFilter", "does not model CPU");

    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gone"]}]});
    world.edit("resourceclaims", "gpus")["status"] =
        json!({"allocation": {"nodeSelector": {"nodeSelectorTerms": [term]}}});
    world.expect("NodeFilter", "allocated on another node");
}

#[test]
fn a_claim_that_cannot_be_made_is_traced_to_its_refusal() {
    let mut world = fleet();
    world.job()["spec"]["resourceClaims"] =
        json!([{"name": "own", "resourceClaimTemplateName": "shape"}]);
    world.expect("MissingClaim", "no ResourceClaimTemplate shape");
    let spec = json!({"spec": {"devices": {"requests": [exactly("gpu", json!({}))]}}});
    world.add("resourceclaimtemplates", "ml/shape", json!({"spec": spec}));
    for (cause, why) in [
        ("Quota", "exceeded quota: gpus"),
        ("Canary", "'polydra-canaries' denied"),
        ("ClaimRefused", "a webhook"),
    ] {
        world.event("FailedResourceClaimCreation", &format!("PodResourceClaim own: create: {why}"));
        assert_eq!(world.expect(cause, why)["fits"], true);
    }
}

#[test]
fn a_canary_is_named_from_inside_and_outside_its_namespaces() {
    let mut world = fleet();
    let canary = json!({"name": "new", "model": "m80", "stage": "canary", "namespaces": ["pilot"]});
    world.add("acceleratorclasses", "fast", json!({"spec": {"implementations": [canary]}}));
    world
        .class("fast", "false")
        .class("fast.impl.new", "device.attributes['polydra.dev'].model == 'm80'");
    world
        .ask(json!({"deviceClassName": "fast.impl.new"}))
        .expect("Canary", "does not list namespace ml");
    world
        .ask(json!({"deviceClassName": "fast.impl.old"}))
        .expect("MissingClass", "describe acceleratorclass fast");
    let report = world
        .ask(json!({"deviceClassName": "fast"}))
        .expect("Canary", "does not list namespace ml");
    assert!(changes(&report).is_empty());
    world.edit("acceleratorclasses", "fast")["spec"]["implementations"][0]["namespaces"] =
        json!(["ml"]);
    assert_eq!(changes(&world.expect("Canary", "may ask")), ["ask for the canary fast.impl.new"]);
}

#[test]
fn devices_that_an_agent_withholds_are_counted() {
    let mut world = fleet();
    let installed = |name, model, state| {
        json!({
            "name": name,
            "attributes": {"model": model},
            "servedBy": "DevicePlugin",
            "health": {"state": state, "message": "too hot"},
        })
    };
    let devices = [
        installed("d0", "m80", "Healthy"),
        installed("sick", "a", "Unhealthy"),
        installed("old", "b", "Healthy"),
    ];
    world.add("acceleratornodes", "big", json!({"status": {"devices": devices}}));
    let report =
        world.ask(json!({"selectors": selectors("a.model == 'a'")})).expect("Unhealthy", "too hot");
    assert_eq!(report["funnels"][0]["steps"][0]["devices"], 10);
    world
        .ask(json!({"selectors": selectors("a.model == 'b'")}))
        .expect("NotOffered", "device plugin");
}

#[test]
fn an_extended_resource_goes_to_the_plugin_or_else_to_its_class() {
    let mut world = fleet();
    let asking = |count: &str| {
        json!({
            "name": "main",
            "resources": {"limits": {"example.com/gpu": count, "cpu": "1"}},
        })
    };
    world.job()["spec"] =
        json!({"containers": [asking("1"), asking("1")], "initContainers": [asking("3")]});
    world.expect("NoDevices", "no DeviceClass's extendedResourceName");

    let stock = |count: &str| {
        json!({
            "capacity": {"example.com/gpu": "4"},
            "allocatable": {"example.com/gpu": count},
        })
    };
    world.edit("nodes", "big")["status"] = stock("4");
    world.add(
        "pods",
        "other/old",
        json!({"spec": {"nodeName": "big", "containers": [asking("2")]}}),
    );
    let report = world.expect("InUse", "needs 3 devices, but no node has more than 2 free");
    assert_eq!(
        (&report["inTheWay"][0]["pods"], changes(&report)),
        (&json!(["old"]), vec!["ask for 2, not 3"])
    );

    world.edit("deviceclasses", "gpu")["spec"]["extendedResourceName"] = "example.com/gpu".into();
    world.expect("Fits", "on small now");
    world.edit("nodes", "small")["status"] = stock("0");
    assert_eq!(world.report()["fits"], false);
    world.on("1.35.6");
    world.expect("Fits", "on small now");
}

#[test]
fn a_pod_with_a_node_is_followed_until_it_runs() {
    let mut world = fleet();
    world.job()["spec"]["nodeName"] = "big".into();
    world.expect("NotScheduled", "bypasses the scheduler");
    world.edit("resourceclaims", "gpus")["status"] = json!({"allocation": {}});
    world.expect("Starting", "on big");
    world
        .event("FailedPrepareDynamicResources", "it is busy")
        .expect("PrepareFailed", "it is busy");
    world.job()["status"]["conditions"] =
        json!([{"type": "PodReadyToStartContainers", "status": "True"}]);
    world.expect("Starting", "");
    world.job()["status"] =
        json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "none left"});
    world.expect("PrepareFailed", "none left");
}

#[test]
fn a_pod_is_said_to_wait_for_its_partition_until_the_agent_has_answered() {
    let mut world = fleet();
    let mut entry = json!({"driver": "polydra.dev", "pool": "big", "device": "gpu--half"});
    let mut result = entry.clone();
    result["bindingConditions"] = json!(["Made"]);
    result["bindingFailureConditions"] = json!(["Failed"]);
    world.edit("resourceclaims", "gpus")["status"] =
        json!({"allocation": {"devices": {"results": [result]}}});
    let report = world.expect("WaitingForDevice", "for big to make its partition gpu--half");
    assert!(report["notes"].to_string().contains("polydra-controller does within seconds"));
    world.job()["status"]["nominatedNodeName"] = "big".into();
    assert_eq!(world.expect("WaitingForDevice", "")["notes"], json!([]));

    for (name, status, expected) in [
        ("Made", "False", Some("its partition gpu--half: it is busy")),
        ("Failed", "True", Some("will look for other devices: it is busy")),
        ("Made", "True", None),
    ] {
        entry["conditions"] = json!([{"type": name, "status": status, "message": "it is busy"}]);
        world.edit("resourceclaims", "gpus")["status"]["devices"] = json!([entry]);
        match expected {
            Some(text) => drop(world.expect("WaitingForDevice", text)),
            None => assert_ne!(world.report()["cause"], "WaitingForDevice"),
        }
    }
}

#[test]
fn a_tenant_gets_no_answer_that_hidden_objects_could_change() {
    let mut world = fleet();
    world.forbidden = vec!["resourceclaims", "nodes"];
    let report = world.expect("Unknown", "other namespaces may hold");
    assert_eq!(report["fits"], Value::Null);
    assert_eq!(report["missing"], json!(["nodes", "resourceclaims of other namespaces"]));
    assert_eq!(world.ask(json!({"count": 5})).expect("TooFew", "")["fits"], false);
    world.forbidden.extend(["resourceslices", "deviceclasses"]);
    world
        .scheduler_says("request gpu: device class gpu does not exist")
        .expect("MissingClass", "gpu");
}

#[test]
fn a_job_whose_claims_a_quota_refuses_is_not_said_to_lack_devices() {
    let mut world = fleet();
    world.job()["spec"]["schedulingGates"] = json!([{"name": "polydra.dev/placement"}]);
    for (cause, why, fits) in [
        ("Quota", "exceeded quota: gpus", Value::Null),
        ("Quota", "failed quota: gpus: it limits accelerators, but not", Value::Null),
        ("CannotPlace", "no node has 16 connected devices", false.into()),
    ] {
        assert_eq!(world.event("CannotPlace", why).expect(cause, why)["fits"], fits);
    }
}
