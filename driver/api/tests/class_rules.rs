//! What a spec means, and that the CRD knows the same words.

#![cfg(test)]

use polydra_api::classes::{Attributes, Spec, Variant};
use polydra_model::{Device, Interconnect, Kind, Memory, Precision};
use serde_json::{Value, json};

fn spec(fields: Value) -> Spec {
    serde_json::from_value(fields).unwrap()
}

fn device(change: impl FnOnce(&mut Device)) -> Attributes {
    let mut device = Device::new("test", "0");
    change(&mut device);
    Attributes::from(&device)
}

#[test]
fn a_device_belongs_to_the_first_implementation_whatever_its_stage() {
    let class = spec(json!({"implementations": [
        {"name": "new", "model": "new", "stage": "canary"},
        {"name": "bad", "model": "bad", "stage": "retired"},
        {"name": "rest", "kind": "gpu", "stage": "validated"},
    ]}));
    for (model, expected) in [
        ("new", &["c.impl.new"][..]),
        ("bad", &[]),
        ("old", &["c", "c.runtime.xla", "c.impl.rest"]),
    ] {
        let device = device(|own| (own.model, own.runtime) = (model.into(), "xla".into()));
        let variants =
            class.variants().into_iter().filter(|own| class.rules().selects(*own, &device));
        assert_eq!(variants.map(|own| own.name("c")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn partitions_and_shared_devices_are_left_out_unless_allowed() {
    let devices = [
        device(|_| {}),
        device(|own| own.partition = "vf".into()),
        device(|own| own.shared = true),
    ];
    for (capabilities, expected) in [
        (json!({"highSpeedCollective": false, "ecc": false}), [true, false, false]),
        (json!({"allowPartitions": true}), [true, true, false]),
        (json!({"allowShared": true}), [true, false, true]),
    ] {
        let class = spec(json!({"anyImplementation": true, "capabilities": capabilities}));
        assert_eq!(
            devices.each_ref().map(|own| class.rules().selects(Variant::Whole, own)),
            expected
        );
    }
}

#[test]
fn a_range_leaves_out_its_end_and_what_is_unknown() {
    let holds = |limits: Value, device: &Attributes| {
        let mut own = limits;
        (own["name"], own["stage"]) = ("a".into(), "validated".into());
        spec(json!({"implementations": [own]})).rules().selects(Variant::Whole, device)
    };
    let drivers = ["", "549.9", "550.54.0", "569.99.01", "570"]
        .map(|version| device(|own| own.driver_version = version.into()));
    let within =
        |range: Value| drivers.each_ref().map(|own| holds(json!({"driverVersion": range}), own));
    assert_eq!(within(json!({"min": "550.54", "below": "570"})), [false, false, true, true, false]);
    assert_eq!(within(json!({"below": "570"})), [false, true, true, true, false]);

    let sizes =
        [0, 24, 25].map(|sold_gib| device(|own| own.memory = Memory { bytes: None, sold_gib }));
    assert_eq!(sizes.map(|own| holds(json!({"maxMemoryGiB": 24}), &own)), [false, true, false]);
}

#[test]
fn a_limit_that_we_do_not_know_is_an_error() {
    for fields in [
        json!({"capabilities": {"minCores": 1}}),
        json!({"implementations": [{"name": "a", "stage": "validated", "firmware": "1"}]}),
    ] {
        assert!(serde_json::from_value::<Spec>(fields).is_err());
    }
}

#[test]
fn the_crd_lists_the_words_of_the_device_model() {
    let crd = include_str!("../../../chart/templates/acceleratorclasses.yaml");
    for words in [Precision::NAMES, Interconnect::NAMES, Kind::NAMES] {
        assert!(crd.contains(&format!("enum: [{}]", words.join(", "))), "{words:?}");
    }
}
