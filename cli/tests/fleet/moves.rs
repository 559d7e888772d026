//! The counts while a node changes API, and a claim that a group of pods has.

use super::*;
use crate::objects::*;

fn one_node(mode: &str, devices: &[Value], offers: &[Value]) -> World {
    let mut world = World { version: "v1.36.3", dra: "v1", ..World::default() };
    world.all("nodes").push(node("a", json!({GPU: "0"})));
    world
        .all("acceleratornodes")
        .push(with(report("a", devices), json!({"status": {"mode": mode}})));
    world.all("resourceslices").extend((!offers.is_empty()).then(|| slice(OURS, "a", offers)));
    world
}

#[test]
fn a_held_device_that_neither_api_offers_still_counts_as_allocatable() {
    let held = |served_by, holder| {
        with(device("nvidia-0", "l4", 24, served_by), json!({"holders": [holder]}))
    };
    let free = device("nvidia-1", "l4", 24, "DRA");
    let offers = [offer("nvidia-1", &free)];
    for (world, allocatable) in [
        (one_node("dra", &[held("DevicePlugin", by_pod("team/old")), free], &offers), 2),
        (one_node("device-plugin", &[held("DRA", by_claim("team/new"))], &[]), 1),
        (one_node("device-plugin", &[held("Vendor", by_pod("team/old"))], &[]), 1),
    ] {
        let total = Cluster::new(world).json("usage")["total"].take();
        assert_eq!([&total["allocatable"], &total["requested"]], [allocatable, 1]);
    }
}

#[test]
fn a_claim_that_is_reserved_for_a_group_of_pods_names_the_group() {
    let gpu = device("nvidia-0", "l4", 24, "DRA");
    let mut world = one_node("dra", std::slice::from_ref(&gpu), &[offer("nvidia-0", &gpu)]);
    let mut claim = allocated("team/train", (OURS, "a"), &[json!({"device": "nvidia-0"})]);
    claim["status"]["reservedFor"][0]["resource"] = "podgroups".into();
    world.all("resourceclaims").push(claim);
    let holders = Cluster::new(world).json("devices")["devices"][0]["holders"].take();
    assert_eq!(holders[0]["pods"], json!(["podgroups/train"]));
}
