use polydra_sim::intel::Gpu;
use polydra_sim::{gaudi, pci};
use serde_json::json;

use crate::*;

#[test]
fn arc_cards_on_both_drivers_and_virtual_functions_in_place_of_their_card() {
    let (_dir, tree) = simulate("intel-arc");
    let found = Found::on(&tree);
    found.assert_no_problems();
    let names = ["00-02-0", "03-00-0", "14-00-0", "25-00-0--vf-0", "25-00-0--vf-1"];
    assert_eq!(found.names(), names.map(|name| format!("intel-gpu-0000-{name}")));
    assert_eq!(found.memory(), [None, Some(16288), Some(24480), Some(8192), Some(8192)]);
    found.assert_attributes(
        0,
        json!({"kind": "igpu", "model": "raptorlake", "memoryGiB": 0, "interconnect": "none"}),
    );
    found.assert_attributes(
        1,
        json!({"kind": "gpu", "model": "a770", "memoryGiB": 16, "runtime": "oneapi"}),
    );
    found.assert_attributes(4, json!({"model": "b60", "partition": "vf", "parent": "0000:25:00.0", "memoryGiB": 8, "resource.kubernetes.io/pciBusID": "0000:25:00.2"}));

    tree.facts(&pci::dir(0x25).replace("25:00.0", "25:00.1"), &[("uevent", "DRIVER=vfio-pci")])
        .unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.names()[3..], ["intel-gpu-0000-25-00-0--vf-1"]);
    found.assert_problem("it is not bound to the i915 or xe driver");
}

#[test]
fn a_max_has_the_memory_of_both_tiles_or_without_the_ioctl_that_of_its_model() {
    let (_dir, tree) = simulate("intel-max");
    let attributes = json!({"model": "max1550", "architecture": "pvc", "memoryGiB": 128, "interconnect": "xelink", "island": "xelink", "ecc": true, "driverVersion": "1.23.10"});
    for (found, mib) in [(Found::on(&tree), Some(131_072)), (Found::without_ioctls(&tree), None)] {
        found.assert_attributes(3, attributes.clone());
        assert_eq!((found.memory(), found.unhealthy()), (vec![mib; 4], vec![]));
    }
}

#[test]
fn the_card_node_is_asked_if_the_render_node_refuses() {
    let (_dir, tree) = empty_host();
    Gpu::b60(1).add(&tree, 0).unwrap();
    tree.answer_ioctl("dev/dri/renderD128", "denied").unwrap();
    assert_eq!(Found::on(&tree).memory(), [Some(24480)]);
}

#[test]
fn a_wedged_card_takes_its_virtual_functions_with_it_and_a_dump_is_no_fault() {
    let (_dir, tree) = simulate("intel-arc");
    tree.answer_ioctl("dev/dri/renderD131", "errno 125").unwrap();
    tree.facts(&pci::dir(0x14), &[("survivability_mode", "Boot")]).unwrap();
    tree.facts(&pci::dir(0x03), &[("drm/card2/error", "GPU HANG: ecode 12:1:85dffffb")]).unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [2, 3, 4]);
    found.assert_problem("(wedged)");
    found.assert_problem("(survivability-mode)");
}

#[test]
fn gaudi_cards_go_by_module_id_in_both_layouts_and_no_compute_node_is_opened() {
    for old_layout in [false, true] {
        let (_dir, tree) = empty_host();
        gaudi::install(&tree, old_layout).unwrap();
        tree.write(".polydra-sim/opened", "").unwrap();
        let found = Found::on(&tree);
        found.assert_no_problems();
        let buses = ["3b", "cb", "4e", "5d", "bb", "db", "19", "9b"];
        assert_eq!(found.names(), buses.map(|bus| format!("gaudi-0000-{bus}-00-0")));
        assert_eq!(found.memory(), [Some(130_400); 8]);
        found.assert_attributes(6, json!({
            "vendor": "intel", "kind": "asic", "model": "gaudi3", "runtime": "synapse", "memoryGiB": 128, "interconnect": "roce",
            "rdma": true, "driverVersion": "1.21.0", "group2": "gaudi-6-7", "group4": "gaudi-4-7", "group8": "gaudi-0-7",
        }));
        let opened = std::fs::read_to_string(tree.path(".polydra-sim/opened")).unwrap();
        assert_eq!((opened.lines().count(), opened.matches("/accel_controlD").count()), (8, 8));
    }
}

#[test]
fn a_gaudi_in_a_routine_reset_stays_healthy() {
    let (_dir, tree) = simulate("gaudi3x8");
    for (bus, status) in [
        (0x3b, "In reset after device release"),
        (0xcb, "Disabled"),
        (0x4e, "In reset"),
        (0x5d, "Needs reset"),
    ] {
        tree.facts(&pci::dir(bus), &[("status", status)]).unwrap();
    }
    tree.remove("dev/infiniband/uverbs3").unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [1, 3, 7]);
    found.assert_problem("(status-disabled)");
}

#[test]
fn a_gaudi_without_a_module_id_is_unusable() {
    let (_dir, tree) = simulate("gaudi3x8");
    tree.remove(format!("{}/module_id", pci::dir(0x4e))).unwrap();
    let found = Found::on(&tree);
    assert_eq!((found.names()[0], found.unhealthy()), ("gaudi-0000-4e-00-0", vec![0]));
    found.assert_problem("its module ID cannot be read");
}
