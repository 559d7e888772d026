//! Which devices a class's spec selects.

#![cfg(test)]

use polydra_api::classes::{Attributes, Spec, Variant};
use polydra_model::{Device, Limit, Limits, Memory, RUNTIMES};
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
        let device = device(|device| (device.model, device.runtime) = (model.into(), "xla".into()));
        let variants =
            class.variants().into_iter().filter(|variant| class.rules().selects(*variant, &device));
        assert_eq!(variants.map(|variant| variant.name("c")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_class_has_only_the_device_classes_that_a_claim_could_use() {
    let names = |class: &Spec| Vec::from_iter(class.variants().iter().map(|each| each.name("c")));
    let mut class = spec(json!({"implementations": [
        {"name": "now", "runtime": "r1", "stage": "validated"},
        {"name": "tried", "runtime": "r2", "stage": "retired", "namespaces": ["pilot"]},
        {"name": "gone", "runtime": "r3", "stage": "retired"},
    ]}));
    let runtimes = ["c.runtime.r1", "c.runtime.r2", "c.runtime.r3"];
    assert_eq!(names(&class), [&["c"][..], &runtimes, &["c.impl.now", "c.impl.tried"]].concat());

    class.implementations[0].runtime = None;
    for open in [class, spec(json!({"anyImplementation": true}))] {
        assert!(RUNTIMES.iter().all(|name| open.variants().contains(&Variant::Runtime(name))));
    }
}

#[test]
fn partitions_and_shared_devices_are_left_out_unless_allowed() {
    let devices = [
        device(|_| {}),
        device(|device| device.partition = "vf".into()),
        device(|device| device.shared = true),
    ];
    for (capabilities, expected) in [
        (json!({"highSpeedCollective": false, "ecc": false}), [true, false, false]),
        (json!({"allowPartitions": true}), [true, true, false]),
        (json!({"allowShared": true}), [true, false, true]),
    ] {
        let class = spec(json!({"anyImplementation": true, "capabilities": capabilities}));
        assert_eq!(
            devices.each_ref().map(|device| class.rules().selects(Variant::Whole, device)),
            expected
        );
    }
}

#[test]
fn enforcement_is_asked_only_of_shared_devices() {
    let shared = |memory, compute| {
        device(|device| (device.shared, device.limits) = (true, Limits { memory, compute }))
    };
    let devices = [
        device(|_| {}),
        shared(Limit::None, Limit::None),
        shared(Limit::Enforced, Limit::Advisory),
        shared(Limit::None, Limit::Enforced),
        shared(Limit::Enforced, Limit::Enforced),
    ];
    for (enforced, expected) in
        [(json!([]), [true; 5]), (json!(["memory"]), [true, false, true, false, true])]
    {
        let capabilities = json!({"allowShared": true, "enforced": enforced});
        let class = spec(json!({"anyImplementation": true, "capabilities": capabilities}));
        let selects = |device: &Attributes| {
            class.rules().selects(Variant::Whole, &device.clone().checked_by_classes())
        };
        assert_eq!(devices.each_ref().map(selects), expected, "{enforced}");
    }
}

#[test]
fn a_range_leaves_out_its_end_and_what_is_unknown() {
    let holds = |limits: Value, device: &Attributes| {
        let mut implementation = limits;
        (implementation["name"], implementation["stage"]) = ("a".into(), "validated".into());
        spec(json!({"implementations": [implementation]})).rules().selects(Variant::Whole, device)
    };
    let drivers = ["", "549.9", "550.54.0", "569.99.01", "570"]
        .map(|version| device(|device| device.driver_version = version.into()));
    let within = |range: Value| {
        drivers.each_ref().map(|device| holds(json!({"driverVersion": range}), device))
    };
    assert_eq!(within(json!({"min": "550.54", "below": "570"})), [false, false, true, true, false]);
    assert_eq!(within(json!({"below": "570"})), [false, true, true, true, false]);

    let sizes = [0, 24, 25]
        .map(|sold_gib| device(|device| device.memory = Memory { bytes: None, sold_gib }));
    assert_eq!(
        sizes.map(|device| holds(json!({"maxMemoryGiB": 24}), &device)),
        [false, true, false]
    );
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
