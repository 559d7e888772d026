//! Gaudi cards.

use polydra_sim::{gaudi, pci};
use serde_json::json;

use crate::*;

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
        found.assert_attributes(
            6,
            json!({
                "vendor": "intel", "kind": "asic", "model": "gaudi3", "runtime": "synapse",
                "memoryGiB": 128, "interconnect": "roce", "rdma": false,
                "driverVersion": "1.21.0", "group2": "gaudi-6-7", "group4": "gaudi-4-7",
                "group8": "gaudi-0-7",
            }),
        );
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

#[test]
fn a_gaudi_without_a_status_is_a_problem() {
    let (_dir, tree) = simulate("gaudi3x8");
    tree.remove(format!("{}/status", pci::dir(0x3b))).unwrap();
    Found::on(&tree).assert_problem("its faults would go unseen: habanalabs gives no status");
}

#[test]
fn a_gaudis_own_type_outranks_its_device_id() {
    let (_dir, tree) = simulate("gaudi3x8");
    for (stated, model, gib) in
        [("GAUDI2D", "gaudi2", 96), ("GAUDI SEC", "gaudi", 32), ("", "gaudi3", 128)]
    {
        tree.facts(&pci::dir(0x3b), &[("device_type", stated)]).unwrap();
        Found::without_ioctls(&tree)
            .assert_attributes(0, json!({"model": model, "memoryGiB": gib}));
    }
}

#[test]
fn a_gaudi_is_near_an_rdma_nic_only_if_there_is_one_beside_its_own_ports() {
    let (_dir, tree) = simulate("gaudi3x8");
    assert_eq!(Found::on(&tree).column("rdma"), [false; 8]);
    pci::add_rdma_nic(&tree, 0x3c, 0).unwrap();
    Found::on(&tree).assert_attributes(0, json!({"rdma": true}));
}
