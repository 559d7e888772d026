//! `devices`, `usage`, `top` and `topology`, for admins and for tenants.

use super::*;
use crate::fleets::{in_v1beta1, mixed};
use crate::objects::*;

const EVERYDAY: [&str; 4] = ["devices", "usage", "top -n team", "topology a"];

#[test]
fn devices() {
    let commands = [
        "devices",
        "devices b -o wide",
        "devices -n team",
        "devices -l host=f --also example.com",
        "devices c -n team -o yaml",
    ];
    assert_snapshot("devices", &Cluster::new(mixed()).transcript(&commands));
}

#[test]
fn usage() {
    let commands = [
        "usage",
        "usage --by class",
        "usage --by node -l host=b",
        "usage --by namespace",
        "usage -n team --by namespace -o json",
    ];
    assert_snapshot("usage", &Cluster::new(mixed()).transcript(&commands));
}

#[test]
fn top() {
    let commands = ["top -n team --sort-by utilization", "top a -o wide", "top c -n team -o json"];
    assert_snapshot("top", &Cluster::new(mixed()).transcript(&commands));
}

#[test]
fn a_limited_share_shows_its_use_and_its_device_shows_what_is_enforced() {
    let mut world = mixed();
    let mut shares = Vec::new();
    for report in world.all("acceleratornodes") {
        let devices = report["status"]["devices"].as_array_mut().unwrap().iter_mut();
        for device in devices.filter(|device| device["holders"][0]["share"].is_object()) {
            device["attributes"]["enforced"] = "memory".into();
            let holder = &mut device["holders"][0];
            holder["share"]["limits"] = json!({"memory": "enforced"});
            let [used, limit] = [3_u64 << 29, 12 << 30];
            shares.push(
                json!({"uid": holder["uid"], "memoryUsedBytes": used, "memoryLimitBytes": limit}),
            );
        }
    }
    for (agent, device) in [("agent-b", "amd-0"), ("agent-c", "nvidia-0")] {
        let reading = json!({"name": device, "ageSeconds": 1, "shares": shares});
        world.telemetry.insert(agent, json!({"devices": [reading]}));
    }
    let cluster = Cluster::new(world);
    assert_snapshot("limits", &cluster.transcript(&["top -n team", "devices c"]));
    let holder = &cluster.json("top c -n team")["devices"][0]["holders"][0];
    assert_eq!(holder["memoryUsedBytes"], 3_u64 << 29);
    assert_eq!(holder["limits"]["memory"], "enforced");
}

#[test]
fn topology() {
    assert_snapshot(
        "topology",
        &Cluster::new(mixed()).transcript(&["topology a", "topology node/b", "topology e"]),
    );
}

#[test]
fn every_grouping_adds_up_to_the_same_fleet() {
    let cluster = Cluster::new(mixed());
    // Node by node: 3, 0.75 + 0.5 + 0.5, 1 + 0.5, 1, 1.5 and 0.5.
    for by in ["model", "node", "namespace"] {
        let usage = cluster.json(&format!("usage --by {by}"));
        let groups = usage["groups"].as_array().unwrap().iter();
        assert_eq!(
            groups.map(|group| group["requested"].as_f64().unwrap()).sum::<f64>(),
            9.25,
            "{by}"
        );
        assert_eq!(usage["total"]["installed"], 6 + 5 + 2 + 1 + 4 + 3);
    }
}

#[test]
fn the_beta_apis_give_the_same_answers() {
    let answers = |world| Cluster::new(world).transcript(&["devices", "usage --by class"]);
    assert_eq!(answers(in_v1beta1(mixed())), answers(mixed()));
    assert_eq!(answers(World { dra: "v1beta2", ..mixed() }), answers(mixed()));
}

#[test]
fn a_cluster_without_dra() {
    let mut world = World { version: "v1.30.3", dra: "", ..mixed() };
    for plural in ["nodes", "acceleratornodes"] {
        world
            .all(plural)
            .retain(|object| ["c", "e"].map(Value::from).contains(&object["metadata"]["name"]));
    }
    assert_snapshot(
        "no-dra",
        &Cluster::new(world).transcript(&["devices", "usage --by class", "doctor"]),
    );
}

#[test]
fn a_tenant_gets_what_it_may_see() {
    let tenant = Cluster::new(World { allowed: Some(&[]), ..mixed() });
    let refused = ["devices -l host=a", "devices --context lost", "top --context lost", "doctor"];
    assert_snapshot("tenant", &tenant.transcript(&[EVERYDAY, refused].concat()));
}

#[test]
fn a_viewer_never_sees_anothers_device_as_free() {
    let viewer =
        Cluster::new(World { allowed: Some(&["resourceslices", "deviceclasses"]), ..mixed() });
    let text = viewer.transcript(&EVERYDAY);
    assert!(!text.lines().any(|line| line.ends_with(" free")), "{text}");
    assert_snapshot("viewer", &text);
}

#[test]
fn the_telemetry_role_alone_shows_readings() {
    let reader = Cluster::new(World { allowed: Some(&["polydra"]), ..mixed() });
    assert_snapshot("telemetry-reader", &reader.transcript(&["top --context lost"]));
}

#[test]
fn what_a_silent_node_last_said_is_unknown() {
    let mut world = mixed();
    world.all("nodes")[0]["status"]["conditions"][0]["status"] = "Unknown".into();
    world.all("resourceslices").retain(|slice| slice["spec"]["nodeName"] != "b");
    let usage = Cluster::new(world).json("usage --by node");
    for node in &usage["groups"].as_array().unwrap()[..2] {
        assert_eq!([&node["allocatable"], &node["active"]], [&json!(0), &Value::Null], "{node}");
    }
}

#[test]
fn a_vendors_devices_that_match_none_of_ours_replace_them() {
    let mut world = mixed();
    let vendors =
        world.all("resourceslices").iter_mut().find(|slice| slice["spec"]["nodeName"] == "d");
    vendors.unwrap()["spec"]["devices"] = json!([{"name": "gpu-0"}]);
    let seen = Cluster::new(world).json("devices d")["devices"].take();
    assert_eq!(
        (seen.as_array().unwrap().len(), &seen[0]["holders"][0]["pods"]),
        (1, &json!(["rival"]))
    );
}

#[test]
fn an_empty_slice_and_an_absurd_claim_cost_nothing() {
    let mut world = mixed();
    world
        .all("resourceslices")
        .push(with(slice(OURS, "c", &[]), json!({"spec": {"devices": null}})));
    let absurd = claim("team/absurd", json!({"deviceClassName": "big", "count": i64::MAX}));
    let empty =
        with(claim("team/empty", json!({})), json!({"spec": {"devices": {"requests": null}}}));
    world.all("resourceclaims").extend([absurd, empty]);
    assert_eq!(Cluster::new(world).json("usage"), Cluster::new(mixed()).json("usage"));
}

#[test]
fn a_class_that_cannot_be_evaluated_is_named() {
    let mut world = mixed();
    world.all("deviceclasses").push(class("odd", "device.driver.frobnicate()"));
    let missing = Cluster::new(world).json("usage --by class")["missing"].to_string();
    assert!(missing.contains("the selectors of odd cannot be evaluated"), "{missing}");
}
