//! Tests of the verdict on a chip that is shared by replicas.

use polydra_ledger::replicas::{Replicas, Shares};
use polydra_model::SharingPolicy;

use super::*;

fn second_of(total: u32) -> Shares {
    [("acme-0".into(), Replicas { total, indices: [1].into(), limits: Default::default() })].into()
}

/// Returns what pod `p` holds, if the config gives the only chip `count` replicas.
fn allocation(readings: &Readings, count: Option<u32>, is_left_to_vendor: bool) -> PodAllocation {
    let listing = Some(Listing { resource: CHIP.into(), id: "0".into() });
    let device =
        Device { listing, sharing: count.map(SharingPolicy::ByShares), ..Device::new("acme", "0") };
    let known =
        KnownDevice { vendor_plugin: Some(&Acme), device: &device, nodes: &[], is_left_to_vendor };
    allocations(readings, &[known]).remove("p").unwrap()
}

fn hidden(readings: &Readings, count: Option<u32>) -> String {
    Vec::from_iter(allocation(readings, count, false).hidden).join(" ")
}

fn vendors(id: &str) -> Readings {
    Readings { pods: bound(), assignments: assigned(id), ..running("/dev/x", &[]) }
}

fn ours(id: &str, shares: Shares) -> Readings {
    let mut readings = vendors(id);
    readings.assignments[0].our_devices = Some(vec!["acme-0".into()]);
    readings.assignments[0].shares = shares;
    readings
}

fn remembered(total: u32) -> Vec<Record> {
    let whole = Record::of_pod("p", "", "", &["acme-0".to_owned()].into());
    vec![replicas::with_shares(whole, &second_of(total))]
}

#[test]
fn a_replica_is_in_use_and_its_siblings_are_not() {
    for readings in [ours("0::1", second_of(4)), vendors("0::1")] {
        let allocation = allocation(&readings, Some(4), false);
        assert_eq!((&allocation.shares, allocation.hidden.len()), (&second_of(4), 0));
        assert_eq!(Vec::from_iter(allocation.in_use()), ["acme-0--r1"]);
    }
}

#[test]
fn a_device_that_is_held_under_another_config_is_hidden_whole() {
    let mut renamed = ours("0::1", second_of(4));
    renamed.assignments[0].admission.resource = "acme.com/share".into();
    for (readings, count) in [
        (ours("0", Shares::new()), Some(4)),
        (ours("0::1", second_of(4)), None),
        (ours("0::1", second_of(4)), Some(2)),
        (ours("0::1", second_of(4)), Some(8)),
        (renamed, Some(4)),
        (vendors("0"), Some(4)),
        (vendors("0::1"), None),
        (vendors("0::4"), Some(4)),
    ] {
        assert_eq!(hidden(&readings, count), "acme-0", "{:?} {count:?}", readings.assignments);
    }
}

#[test]
fn a_vendors_replica_keeps_the_total_that_its_plugin_listed() {
    let registered = [(CHIP.into(), vec!["0::0".into(), "0::1".into(), "0::2".into()])].into();
    let readings = Readings { registered, records: remembered(2), ..vendors("0::1") };
    assert_eq!(allocation(&readings, Some(8), true).shares, second_of(3));
    // Once we serve, the list is ours.
    assert_eq!(allocation(&readings, Some(3), false).shares, second_of(2));
    assert_eq!(hidden(&readings, Some(3)), "acme-0");
}

#[test]
fn a_pod_that_was_deleted_by_force_hides_only_its_replica() {
    let forgotten = Readings { records: remembered(4), ..running("/dev/x", &[]) };
    assert_eq!(hidden(&forgotten, Some(4)), "acme-0--r1");
    assert_eq!(hidden(&forgotten, Some(2)), "acme-0");
    let stored = Readings { pods: Vec::new(), ..ours("0::1", second_of(4)) };
    assert_eq!(hidden(&stored, Some(4)), "acme-0--r1");
}
