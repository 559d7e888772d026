//! Rules as people type them.

use polydra_model::{Device, Discovery, PartitionPolicy, Severity, SharingPolicy};

use super::*;
use crate::NodeSoftware;

fn config(fields: &str) -> NodeConfig {
    let text = format!("apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\n{fields}\n");
    ConfigFile::parse(text.as_bytes()).unwrap().for_node(&Labels::new())
}

fn gpu(address: &str, model: &str) -> Device {
    let device = Device::on_pci("test", address.parse().unwrap());
    Device { vendor: format!("maker-of-{model}"), model: model.into(), ..device }
}

const WAYS_TO_MEAN_THE_L4: [&str; 11] = [
    "model: L4",
    "Model: ' l4 '",
    "vendor: MAKER-OF-L4, kind: GPU",
    "resource.kubernetes.io/pciBusID: 0000:db:00.0",
    "resource.kubernetes.io/pciBusID: 00000000:DB:00.0",
    "resource.kubernetes.io/pciBusID: db:00.0",
    "pciBusId: DB:00.0",
    "id: 00000000:DB:00.0",
    "id: db:00.0",
    "name: test-0000-db-00-0",
    "name: TEST-0000-DB-00-0",
];

#[test]
fn every_kind_of_rule_takes_any_letter_case_any_form_of_bus_id_and_a_name() {
    let families = Families::new(&Flags::default());
    let family = families.iter().find(|family| family.partitioning().is_some()).unwrap();
    let (meant, other) = (gpu("0000:db:00.0", "l4"), gpu("0001:db:00.0", "l40"));
    for way in WAYS_TO_MEAN_THE_L4 {
        let config = config(&format!(
            "exclude: [{{{way}}}]\nhealth: [{{devices: {{{way}}}, ignore: \
             [vanished]}}]\npartitions: [{{devices: {{{way}}}, onDemand: true}}]\nsharing: \
             [{{devices: {{{way}}}, by: shares, shares: 2}}]\nstacks: [{{devices: {{{way}}}, \
             name: good, os: linux}}]"
        ));
        let mut found =
            Discovery { devices: vec![meant.clone(), other.clone()], ..Discovery::default() };
        let software = NodeSoftware { os: "linux", ..NodeSoftware::default() };
        config.apply(family.as_ref(), &mut found, software);
        let treatment = |device: &Device| {
            [
                config.excludes(device),
                config.severity(device, "vanished") == Some(Severity::Harmless),
                config.partitioning(device) == Some(PartitionPolicy::OnDemand),
                device.sharing == Some(SharingPolicy::ByShares(2)),
                device.stack == "good",
            ]
        };
        assert_eq!(treatment(&found.devices[0]), [true; 5], "{way}");
        assert_eq!(treatment(&found.devices[1]), [false; 5], "{way}");
        assert_eq!(config.unmatched_rules(&[&meant, &other], &[]), [], "{way}");
        assert_eq!(config.unmatched_rules(&[&other], &[]).len(), 5, "{way}");
    }
}

#[test]
fn a_name_covers_the_parts_of_its_device_and_no_device_with_a_longer_name() {
    let (whole, longer) = (Device::new("test", "1"), Device::new("test", "10"));
    let [first, second] = ["0", "1"].map(|place| whole.part("half", place));
    let excluded = |name: &str| {
        let config = config(&format!("exclude: [{{name: {name}}}]"));
        [&whole, &first, &second, &longer].map(|device| config.excludes(device))
    };
    assert_eq!(excluded(&whole.name), [true, true, true, false]);
    assert_eq!(excluded(&first.name), [false, true, false, false]);
}

#[test]
fn a_rule_that_matches_no_device_is_named_as_it_was_written() {
    let config = config("exclude: [{model: l4}, {model: L-4, kind: gpu}]\nsharing: [{by: memory}]");
    let unmatched = config.unmatched_rules(&[&gpu("0000:01:00.0", "l4")], &[]);
    let unmatched = Vec::from_iter(unmatched.iter().map(|rule| (&*rule.rule, &*rule.devices)));
    assert_eq!(unmatched, [("exclude[1]", "kind: gpu, model: L-4")]);
    assert_eq!(config.document, Some(1));
}

#[test]
fn a_rule_still_matches_a_device_that_it_has_changed_or_that_cannot_be_read() {
    let mut whole = gpu("0000:01:00.0", "l4");
    whole.memory.sold_gib = 24;
    let part = Device { shared: true, ..whole.part("half", "0") };
    let config = config(
        "exclude: [{name: test-broken}]\npartitions: [{devices: {id: '0000:01:00.0', memoryGiB: \
         24}, layout: [half]}]\nsharing: [{devices: {shared: false}, by: memory}]",
    );
    assert_eq!(config.unmatched_rules(&[&part], &[]).len(), 1);
    assert_eq!(config.unmatched_rules(&[&part], &["test-broken"]), []);
}
