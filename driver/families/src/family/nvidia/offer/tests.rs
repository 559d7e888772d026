//! What is offered of a GPU that has a journal entry.

use std::collections::BTreeSet;

use polydra_model::{Device, Discovery, PartitionPolicy};

use super::Offer;
use super::inspect::Inspection;
use crate::family::nvidia::describe::Described;
use crate::family::nvidia::journal::Entry;
use crate::family::nvidia::mig::testing::{h100, h100_with, instance, spot, whole};
use crate::family::nvidia::nvml::{Gpu, MigState};

fn layout(profile: &str) -> Option<PartitionPolicy> {
    Some(PartitionPolicy::Layout(vec![profile.into()]))
}

/// After a reboot of a GPU whose layout was one 3g.40gb.
fn rebooted(state: MigState) -> Inspection {
    let mut entry = Entry::default();
    entry.lay_out(vec![spot("3g.40gb", 4)]);
    entry.layout[0].uuid = Some("MIG-ours".into());
    Inspection { state, entry, ours: BTreeSet::new(), is_mode_ours: false }
}

fn offer(
    inspection: &Inspection,
    rule: Option<PartitionPolicy>,
    held: &[&str],
    on_demand: bool,
) -> Discovery {
    let (mut all, held) = (Described::default(), held.iter().map(ToString::to_string).collect());
    Offer { whole: whole(), gpu: &Gpu::default(), inspection, held: &held, fault_if_lost: None }
        .add(&mut all, rule, on_demand);
    all.found
}

fn ids(devices: &[Device]) -> Vec<&str> {
    devices.iter().filter(|device| !device.only_in_parts).map(|device| device.id.as_str()).collect()
}

#[test]
fn a_layout_that_a_reboot_took_stays_on_offer_and_its_gpu_does_not() {
    for (rule, due) in [
        (layout("3g.40gb"), None),
        (layout("nonsense"), None),
        (layout("7g.80gb"), Some(vec!["7g.80gb".to_owned()])),
        (Some(PartitionPolicy::OnDemand), Some(vec![])),
        (None, Some(vec![])),
    ] {
        let found = offer(&rebooted(h100()), rule, &["nvidia-a--3g-40gb-at4"], false);
        assert_eq!((ids(&found.devices), found.on_demand.len()), (vec!["MIG-ours"], 0));
        assert_eq!(found.layouts_due.into_values().next(), due);
    }
}

#[test]
fn an_empty_gpu_in_mig_mode_is_known_while_its_layout_is_due() {
    let found = offer(
        &Inspection { entry: Entry::default(), ..rebooted(h100_with(&[])) },
        layout("3g.40gb"),
        &[],
        false,
    );
    assert_eq!((found.devices.len(), ids(&found.devices), found.layouts_due.len()), (1, vec![], 1));
}

#[test]
fn anothers_instance_at_a_layouts_place_is_offered_as_anothers() {
    let inspection = rebooted(h100_with(&[instance("3g.40gb", 4)]));
    let found = offer(&inspection, layout("3g.40gb"), &["nvidia-a--3g-40gb-at4"], false);
    assert_eq!(ids(&found.devices), ["MIG-4"]);
    assert!(found.problems[0].message.contains("did not make is in its place"));
}

#[test]
fn a_held_part_outlasts_its_rule_and_a_bad_layout_leaves_all_parts_on_demand() {
    let inspection = Inspection {
        state: h100_with(&[instance("3g.40gb", 4)]),
        entry: Entry::default(),
        ours: [spot("3g.40gb", 4)].into(),
        is_mode_ours: true,
    };
    let served = |rule| {
        let found = offer(&inspection, rule, &["nvidia-a--3g-40gb-at4"], true);
        (ids(&found.devices).len(), found.on_demand.len())
    };
    assert_eq!([None, layout("7g.80gb")].map(served), [(0, 1); 2]);
    assert_eq!([Some(PartitionPolicy::OnDemand), layout("nonsense")].map(served), [(1, 25); 2]);
}
