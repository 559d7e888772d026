//! Inferentia and Trainium chips.

mod cores;
mod on_demand;

use polydra_sim::neuron::{self, INF2, Instance, TRN2};
use serde_json::json;

use crate::served::Served;
use crate::*;

fn on(instance: Instance) -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    instance.install(&tree).unwrap();
    (dir, tree)
}

#[test]
fn trainium2_has_its_rows_and_the_network_drivers_group_ids() {
    let (_dir, tree) = simulate("trn2x16");
    tree.write(".polydra-sim/opened", "").unwrap();
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(
        found.names(),
        Vec::from_iter((0..16).map(|chip| format!("neuron-{}", neuron::serial(chip))))
    );
    found.assert_attributes(
        2,
        json!({
            "vendor": "aws", "kind": "asic", "model": "trainium2", "architecture": "trn2",
            "memoryGiB": 96, "rdma": true, "interconnect": "neuronlink",
            "driverVersion": "2.31.2", "group2": null, "group4": "neuron-0-3",
            "group8": "neuron-0-7", "fabric": null,
            "resource.kubernetes.io/pciBusID": "0000:b6:00.0",
            "resource.kubernetes.io/numaNode": 1,
            "resource.aws.com/devicegroup1_id": "0000:b3:00.0",
            "resource.aws.com/devicegroup4_id": "13713e551cd37c19",
        }),
    );
    for (size, distinct) in [(1, 16), (4, 4), (8, 2), (16, 1)] {
        let mut ids = found.column(&format!("resource.aws.com/devicegroup{size}_id"));
        ids.dedup();
        assert_eq!(ids.len(), distinct);
    }
    let opened = std::fs::read_to_string(tree.path(".polydra-sim/opened")).unwrap();
    assert_eq!((opened.lines().count(), opened.matches(" w\n").count()), (16, 16));

    let blind = Found::without_ioctls(&tree);
    assert_eq!(blind.names(), found.names());
    blind.assert_attributes(
        2,
        json!({"group4": "neuron-0-3", "resource.kubernetes.io/pciBusID": null}),
    );
}

#[test]
fn groups_exist_only_where_the_host_can_fill_them() {
    for (instance, chip, expected) in [
        (
            INF2,
            9,
            json!({
                "model": "inferentia2", "group2": "neuron-8-9", "group4": "neuron-8-11",
                "group8": null, "rdma": false,
            }),
        ),
        (
            Instance { kind: "inf2.24xlarge", chips: 6, ..INF2 },
            5,
            json!({"group2": "neuron-4-5", "group4": null}),
        ),
        (
            Instance {
                kind: "trn1.2xlarge",
                product: "Trainium1",
                device_id: 0x7164,
                chips: 1,
                ..TRN2
            },
            0,
            json!({
                "interconnect": "pcie", "island": null,
                "resource.aws.com/devicegroup1_id": null,
            }),
        ),
        (
            Instance { kind: "ml.trn1.32xlarge", product: "Trainium1", device_id: 0x7164, ..TRN2 },
            3,
            json!({"memoryGiB": 32, "resource.aws.com/devicegroup1_id": "0000:a0:1a.0"}),
        ),
        (
            Instance { kind: "trn3p.48xlarge", product: "Trainium3", device_id: 0x7564, ..TRN2 },
            4,
            json!({"resource.aws.com/devicegroup1_id": "0000:61:00.0"}),
        ),
        (
            Instance { kind: "trn2e.48xlarge", ..TRN2 },
            0,
            json!({"resource.aws.com/devicegroup4_id": "13713e551cd37c19"}),
        ),
        (
            Instance {
                kind: "trn3en.24xlarge",
                product: "Trainium3",
                device_id: 0x7564,
                chips: 4,
                ..TRN2
            },
            2,
            json!({
                "memoryGiB": 144, "precisions": "tf32,fp16,bf16,fp8,fp4",
                "resource.aws.com/devicegroup1_id": "0000:48:00.0",
            }),
        ),
    ] {
        let (_dir, tree) = on(instance);
        Found::on(&tree).assert_attributes(chip, expected);
    }
}

#[test]
fn a_chip_is_never_offered_under_a_second_name() {
    let (_dir, tree) = on(Instance {
        kind: "inf1.6xlarge",
        product: "Inferentia",
        device_id: 0x7064,
        chips: 4,
        ..INF2
    });
    assert_eq!(Found::on(&tree).names()[0], "neuron-0000-cc-00-0");
    Found::without_ioctls(&tree).assert_problem("neuron0 is not offered: it has no serial number");

    let (_dir, tree) = on(INF2);
    tree.facts(&neuron::dir(4), &[("info/serial_number", "")]).unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.devices().len(), 11);
    found.assert_problem("neuron4 is not offered: its serial number cannot be read");
}

#[test]
fn health_is_read_wherever_the_driver_keeps_it() {
    for (instance, reset, components) in [
        (TRN2, "ctrl/reset", "health_status/unhealthy_components"),
        (INF2, "reset", "stats/hardware/health_status/unhealthy_components"),
    ] {
        let (_dir, tree) = on(instance);
        for (chip, file) in [
            (1, (reset, "0")),
            (2, (reset, "2")),
            (3, (components, "hbm,link_efa")),
            (4, ("stats/hardware/sram_ecc_uncorrected", "1")),
        ] {
            tree.facts(&neuron::dir(chip), &[file]).unwrap();
        }
        let found = Found::on(&tree);
        assert_eq!(found.unhealthy(), [2, 3, 4]);
        ["(reset-2)", "(unhealthy-link-efa)", "(sram-ecc-uncorrected)"]
            .iter()
            .for_each(|code| found.assert_problem(code));
    }
}

#[test]
fn the_fabric_is_the_ultraserver_once_it_is_elected() {
    let (_dir, tree) = on(TRN2);
    neuron::join_ultraserver(&tree, 0xab00, 3).unwrap();
    Found::on(&tree).assert_attributes(0, json!({"fabric": "ultraserver-000000000000ab00"}));
    Found::configured(&tree, "settings: {neuron: {ultraServerNodes: 2}}")
        .assert_attributes(0, json!({"fabric": "ultraserver-000000000000ab02"}));
    let refusal =
        run(tree.root(), &[&config(&tree, "settings: {neuron: {ultraServerNodes: 3}}")]).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("ultraServerNodes: expected 2 or 4"));
    tree.facts("sys/class/neuron_device", &[("ultraserver_mode", "busy")]).unwrap();
    Found::on(&tree).assert_attributes(0, json!({"fabric": null}));
}

#[test]
fn a_familys_own_attribute_can_exclude() {
    let (_dir, tree) = on(TRN2);
    let found =
        Found::configured(&tree, "exclude: [{resource.aws.com/devicegroup4_id: 13713e551cd37c19}]");
    assert_eq!(found.devices().len(), 12);
}

fn unplug(tree: &Tree, chip: u32, bus: u8) {
    tree.remove(neuron::dir(chip)).unwrap();
    tree.remove(format!("sys/bus/pci/devices/{}", polydra_sim::pci::address(bus))).unwrap();
}

#[test]
fn a_host_that_has_lost_its_last_chip_keeps_its_size() {
    let (_dir, tree) = on(TRN2);
    let before = Found::on(&tree);
    unplug(&tree, 15, 0xf7);
    let after = Found::on(&tree);
    assert_eq!(after.devices(), &before.devices()[..15]);
    after.assert_problem("the neuron driver shows 15 of 16 chips");
    let served = Served::on(&tree, "neuron");
    assert!(served.family.refuse_set(&served.devices(0..15)).is_some());
}

#[test]
fn an_unknown_type_has_the_size_that_its_driver_states_or_that_it_once_had() {
    let (_dir, tree) = on(Instance { kind: "trn9.48xlarge", ..TRN2 });
    let served = Served::on(&tree, "neuron");
    unplug(&tree, 15, 0xf7);
    let again = served.family.discover(&served.host, &Default::default());
    assert_eq!(again.problems[0].message, "the neuron driver shows 15 of 16 chips");
    tree.facts("sys/class/neuron_device/platform", &[("num_chips", "16")]).unwrap();
    Found::on(&tree).assert_problem("shows 15 of 16 chips");
}

#[test]
fn a_host_whose_only_chip_cannot_be_named_is_not_out_of_reach() {
    let (_dir, tree) = on(Instance { kind: "inf2.xlarge", chips: 1, ..INF2 });
    tree.facts(&neuron::dir(0), &[("info/serial_number", "")]).unwrap();
    let found = Served::on(&tree, "neuron").found;
    assert_eq!((found.devices.len(), found.problems.len(), found.is_out_of_reach()), (0, 1, false));
}

#[test]
fn a_chip_without_its_error_counters_or_reset_state_is_a_problem() {
    let (_dir, tree) = on(TRN2);
    tree.remove(format!("{}/stats/hardware/mem_ecc_uncorrected", neuron::dir(1))).unwrap();
    for file in ["reset", "ctrl/reset"] {
        tree.remove(format!("{}/{file}", neuron::dir(2))).unwrap();
    }
    let found = Found::on(&tree);
    found.assert_problem(
        "its faults would go unseen: the neuron driver gives no mem_ecc_uncorrected",
    );
    found.assert_problem("its faults would go unseen: the neuron driver gives no reset");
}
