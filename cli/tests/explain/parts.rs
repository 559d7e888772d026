//! The chart's classes of vendors and kinds, beside partitions and shared devices.

use super::*;

const ADVICE: &str = "name the class accelerator.polydra.dev and select";

/// A node with one device for each pair of `partition` and `shared`, and the chart's classes.
fn node_with(kind: &str, forms: &[(&str, bool)]) -> World {
    let mut world = fleet();
    let devices = forms.iter().enumerate().map(|(index, (partition, shared))| {
        json!({"name": format!("d{index}"), "attributes": {
            "vendor": {"string": "nvidia"}, "kind": {"string": kind},
            "partition": {"string": partition}, "shared": {"bool": shared},
        }})
    });
    world.node("big", devices.collect()).node("small", Vec::new());
    for file in [
        include_str!("../../../chart/deviceclasses/any.yaml"),
        include_str!("../../../chart/deviceclasses/kinds.yaml"),
        include_str!("../../../chart/deviceclasses/vendors.yaml"),
    ] {
        for class in serde_saphyr::from_multiple::<Value>(file).unwrap() {
            world.add("deviceclasses", class["metadata"]["name"].as_str().unwrap(), class.clone());
        }
    }
    world
}

#[test]
fn a_vendor_or_a_kind_gives_only_whole_unshared_devices() {
    let kinds = ["gpu", "igpu", "tpu", "asic", "npu", "fpga"].map(|kind| (kind, kind, 1));
    for (kind, class, expected) in
        [("gpu", "nvidia", 1), ("gpu", "accelerator", 3), ("cpu", "cpu", 3)].iter().chain(&kinds)
    {
        let mut world = node_with(kind, &[("", false), ("1g.10gb", false), ("", true)]);
        let report = world.ask(json!({"deviceClassName": format!("{class}.polydra.dev")})).report();
        assert_eq!(report["funnels"][0]["steps"][1]["devices"], *expected, "{class}");
    }
}

#[test]
fn a_request_for_a_partition_is_told_which_class_has_it() {
    let mut world = node_with("gpu", &[("", false), ("1g.10gb", false)]);
    let part = selectors("a.partition == '1g.10gb'");
    world.ask(json!({"deviceClassName": "nvidia.polydra.dev", "selectors": part}));
    let report = world.expect("NotWhole", "which nvidia.polydra.dev leaves out");
    let is_vendors = r#"device.attributes["polydra.dev"].?vendor.orValue("") == "nvidia""#;
    assert_eq!(changes(&report)[0], format!("{ADVICE} `{is_vendors}`"));

    world.ask(json!({"deviceClassName": "accelerator.polydra.dev", "selectors": part}));
    assert_eq!(world.report()["fits"], true);
    let unknown = selectors("a.partition == '9g'");
    world.ask(json!({"deviceClassName": "nvidia.polydra.dev", "selectors": unknown}));
    world.expect("Selector", "9g");
}

#[test]
fn a_request_that_meets_only_shared_devices_is_told_so_even_while_they_are_held() {
    let mut world = node_with("gpu", &[("", true)]);
    world.ask(json!({"deviceClassName": "gpu.polydra.dev"})).hold("user", "big", "d0", json!({}));
    assert_eq!(changes(&world.expect("NotWhole", ADVICE)), [""; 0]);
}

#[test]
fn a_request_that_waits_for_a_whole_device_is_not_offered_a_part() {
    let mut world = node_with("gpu", &[("", false), ("1g.10gb", false)]);
    world.ask(json!({"deviceClassName": "gpu.polydra.dev"})).hold("user", "big", "d0", json!({}));
    assert_eq!(changes(&world.expect("InUse", "a claim holds it")), [""; 0]);
}
