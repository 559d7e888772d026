mod shares;

use std::collections::BTreeSet;

use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Family, Host, HostError, Listing, VendorStack,
};
use polydra_proto::pod_resources::{ContainerDevices, ContainerResources, PodResources};

use super::containers::{Container, Sandbox};
use super::verdict::{Evidence, Known, holdings};
use super::{Assignment, PodFacts};
use crate::device_plugin::API_VARIABLE;
use polydra_ledger::Record;

const CHIP: &str = "acme.com/chip";

/// Its plugin follows the pod annotation `chips`.
struct Acme;

impl Family for Acme {
    fn name(&self) -> &'static str {
        "acme"
    }

    fn discover(&self, _: &Host, _: &Context) -> Discovery {
        Discovery::default()
    }

    fn device_edits(&self, _: &Host, _: &Device) -> Result<Edits, HostError> {
        Ok(Edits::default())
    }

    fn vendor_plugin(&self) -> Option<&dyn polydra_model::VendorPlugin> {
        Some(self)
    }
}

impl polydra_model::VendorPlugin for Acme {
    fn stack(&self) -> &'static VendorStack {
        &VendorStack { resources: &[CHIP], ..VendorStack::EMPTY }
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        Some(admission.pod_annotations.get("chips")?.contains(&device.id))
    }
}

/// The IDs that pod `p` holds, and those of them that are hidden from the kubelet.
fn held(evidence: Evidence) -> (String, String) {
    let chip = |id: &str| {
        let listing = Some(Listing { resource: CHIP.into(), id: id.into() });
        (Device { listing, ..Device::new("acme", id) }, [format!("/dev/acme{id}")])
    };
    let chips = ["0", "1", "2"].map(chip);
    let known = chips.each_ref().map(|(device, nodes)| Known {
        family: &Acme,
        device,
        nodes,
        is_vendors: false,
    });
    let holding = holdings(&evidence, &known).remove("p").unwrap_or_default();
    let ids =
        |names: BTreeSet<String>| names.iter().map(|name| name.replace("acme-", "")).collect();
    (ids(holding.devices), ids(holding.hidden))
}

fn expect(devices: &str, hidden: &str) -> (String, String) {
    (devices.into(), hidden.into())
}

fn bound() -> Vec<PodFacts> {
    vec![PodFacts { uid: "p".into(), name: "pod".into(), ..PodFacts::default() }]
}

fn assigned(id: &str) -> Vec<Assignment> {
    let admission =
        Admission { resource: CHIP.into(), ids: vec![id.into()], ..Admission::default() };
    vec![Assignment { pod_uid: "p".into(), admission, ..Assignment::default() }]
}

fn running(node: &str, env: &[&str]) -> Evidence {
    let env = env.iter().map(|name| (name.to_string(), String::new())).collect();
    let containers = vec![Container { nodes: vec![node.into()], env }];
    let sandboxes = [("p".into(), Sandbox { containers, ..Sandbox::default() })].into();
    Evidence { sandboxes, ..Evidence::default() }
}

#[test]
fn the_checkpoint_counts_only_while_its_pod_does() {
    let stale = || Evidence { assignments: assigned("1"), ..Evidence::default() };
    assert_eq!(held(Evidence { pods: bound(), ..stale() }), expect("1", ""));
    assert_eq!(held(stale()), expect("", ""));
}

#[test]
fn a_pod_that_has_not_started_is_served_once_each_container_has_its_answer() {
    for (answers, is_served) in [(1, false), (2, true)] {
        let pods = vec![PodFacts { resources: vec![CHIP.into(); 2], ..bound().remove(0) }];
        let assignments = vec![assigned("0").remove(0); answers];
        let evidence = Evidence { pods, assignments, ..Evidence::default() };
        assert_eq!(holdings(&evidence, &[])["p"].is_served, is_served);
    }
}

#[test]
fn pod_resources_alone_is_enough() {
    let devices =
        vec![ContainerDevices { resource_name: CHIP.into(), device_ids: vec!["2".into()] }];
    let containers = vec![ContainerResources { devices }];
    let listed = vec![PodResources { name: "pod".into(), containers, ..PodResources::default() }];
    assert_eq!(held(Evidence { pods: bound(), listed, ..Evidence::default() }), expect("2", ""));
}

#[test]
fn what_a_plugin_really_gave_is_held_beside_what_the_kubelet_assigned() {
    let mut pods = bound();
    pods[0].annotations.insert("chips".into(), "2".into());
    let annotated =
        Evidence { pods: pods.clone(), assignments: assigned("0"), ..Evidence::default() };
    assert_eq!(held(annotated), expect("02", "2"));
    assert_eq!(held(Evidence { pods, ..Evidence::default() }), expect("", ""), "never admitted");
    let by_nodes =
        Evidence { pods: bound(), assignments: assigned("serial"), ..running("/dev/acme1", &[]) };
    assert_eq!(held(by_nodes), expect("1", "1"));
}

#[test]
fn a_pod_that_was_deleted_by_force_holds_until_it_stops() {
    let earlier = || vec![Record::of_pod("p", "", "", &["acme-0".to_owned()].into())];
    assert_eq!(held(Evidence { earlier: earlier(), ..running("/dev/x", &[]) }), expect("0", "0"));
    assert_eq!(held(Evidence { earlier: earlier(), ..Evidence::default() }), expect("", ""));
    let in_doubt = Evidence { earlier: earlier(), is_partial: true, ..Evidence::default() };
    assert_eq!(held(in_doubt), expect("0", "0"));
    assert_eq!(
        held(running("/dev/acme1", &[API_VARIABLE, "POLYDRA_DEVICE_ACME_1"])),
        expect("1", "1")
    );
}

#[test]
fn a_claims_container_and_a_tenants_own_variables_hold_nothing() {
    assert_eq!(held(running("/dev/acme1", &["POLYDRA_DEVICE_ACME_1"])), expect("", ""));
    let forged = || running("/dev/x", &[API_VARIABLE, "POLYDRA_DEVICE_ACME_1"]);
    assert_eq!(held(Evidence { pods: bound(), ..forged() }), expect("", ""));
    assert_eq!(held(forged()), expect("", ""));
}

#[test]
fn our_answer_names_its_device_whatever_the_id_has_come_to_mean() {
    let mut assignments = assigned("0");
    assignments[0].ours = Some(vec!["acme-2".into()]);
    assert_eq!(
        held(Evidence { pods: bound(), assignments, ..Evidence::default() }),
        expect("2", "2")
    );
}
