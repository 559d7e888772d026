//! Tests of the verdict, on a node with the chips `acme-0` to `acme-2`.

mod shares;

use polydra_model::{Listing, VendorPlugin, VendorStack};
use polydra_proto::pod_resources::{ContainerDevices, ContainerResources, PodResources};

use super::*;
use crate::engine::runtime::containers::Sandbox;

const CHIP: &str = "acme.com/chip";

/// A vendor's plugin that gives a pod the chips in the pod's annotation `chips`.
struct Acme;

impl VendorPlugin for Acme {
    fn stack(&self) -> &'static VendorStack {
        &VendorStack { resources: &[CHIP], ..VendorStack::EMPTY }
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        Some(admission.pod_annotations.get("chips")?.contains(&device.id))
    }
}

/// Returns the IDs that pod `p` holds, and those of them that are hidden from the kubelet.
fn held(readings: Readings) -> (String, String) {
    let chip = |id: &str| {
        let listing = Some(Listing { resource: CHIP.into(), id: id.into() });
        (Device { listing, ..Device::new("acme", id) }, [format!("/dev/acme{id}")])
    };
    let chips = ["0", "1", "2"].map(chip);
    let known = chips.each_ref().map(|(device, nodes)| KnownDevice {
        vendor_plugin: Some(&Acme),
        device,
        nodes,
        is_left_to_vendor: false,
    });
    let allocation = allocations(&readings, &known).remove("p").unwrap_or_default();
    let ids =
        |names: BTreeSet<String>| names.iter().map(|name| name.replace("acme-", "")).collect();
    (ids(allocation.devices), ids(allocation.hidden))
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

fn running(node: &str, env: &[&str]) -> Readings {
    let env = env.iter().map(|name| (name.to_string(), String::new())).collect();
    let containers = vec![Container { nodes: vec![node.into()], env }];
    let sandboxes = [("p".into(), Sandbox { containers, ..Sandbox::default() })].into();
    Readings { sandboxes, ..Readings::default() }
}

#[test]
fn the_checkpoint_counts_only_while_its_pod_does() {
    let stale = || Readings { assignments: assigned("1"), ..Readings::default() };
    assert_eq!(held(Readings { pods: bound(), ..stale() }), expect("1", ""));
    assert_eq!(held(stale()), expect("", ""));
}

#[test]
fn a_pod_that_has_not_started_is_fully_allocated_once_each_container_has_its_response() {
    for (responses, is_fully_allocated) in [(1, false), (2, true)] {
        let pods = vec![PodFacts { resources: vec![CHIP.into(); 2], ..bound().remove(0) }];
        let assignments = vec![assigned("0").remove(0); responses];
        let readings = Readings { pods, assignments, ..Readings::default() };
        assert_eq!(allocations(&readings, &[])["p"].is_fully_allocated, is_fully_allocated);
    }
}

#[test]
fn pod_resources_alone_is_enough() {
    let devices =
        vec![ContainerDevices { resource_name: CHIP.into(), device_ids: vec!["2".into()] }];
    let containers = vec![ContainerResources { devices }];
    let pod_resources =
        vec![PodResources { name: "pod".into(), containers, ..PodResources::default() }];
    assert_eq!(
        held(Readings { pods: bound(), pod_resources, ..Readings::default() }),
        expect("2", "")
    );
}

#[test]
fn what_a_plugin_really_gave_is_held_beside_what_the_kubelet_assigned() {
    let mut pods = bound();
    pods[0].annotations.insert("chips".into(), "2".into());
    let annotated =
        Readings { pods: pods.clone(), assignments: assigned("0"), ..Readings::default() };
    assert_eq!(held(annotated), expect("02", "2"));
    assert_eq!(held(Readings { pods, ..Readings::default() }), expect("", ""), "never admitted");
    let by_nodes =
        Readings { pods: bound(), assignments: assigned("serial"), ..running("/dev/acme1", &[]) };
    assert_eq!(held(by_nodes), expect("1", "1"));
}

#[test]
fn a_pod_that_was_deleted_by_force_holds_until_it_stops() {
    let records = || vec![Record::of_pod("p", "", "", &["acme-0".to_owned()].into())];
    assert_eq!(held(Readings { records: records(), ..running("/dev/x", &[]) }), expect("0", "0"));
    assert_eq!(held(Readings { records: records(), ..Readings::default() }), expect("", ""));
    let in_doubt = Readings { records: records(), is_partial: true, ..Readings::default() };
    assert_eq!(held(in_doubt), expect("0", "0"));
    assert_eq!(
        held(running("/dev/acme1", &[API_VARIABLE, "POLYDRA_DEVICE_ACME_1"])),
        expect("1", "1")
    );
}

/// The kubelet forgets a pod as soon as it fails or loses that pod, which our watch shows later. It
/// forgets all pods if its checkpoint is deleted.
#[test]
fn a_bound_pod_that_the_kubelet_has_forgotten_holds_for_as_long_as_a_container_runs() {
    let pods =
        |requests| vec![PodFacts { resources: vec![CHIP.into(); requests], ..bound().remove(0) }];
    let records = || vec![Record::of_pod("p", "", "", &["acme-0".to_owned()].into())];
    let remembered = || Readings { pods: pods(1), records: records(), ..running("/dev/x", &[]) };
    assert_eq!(held(remembered()), expect("0", "0"));
    let ours = running("/dev/acme1", &[API_VARIABLE, "POLYDRA_DEVICE_ACME_1"]);
    assert_eq!(held(Readings { pods: pods(1), ..ours }), expect("1", "1"));

    // A container that starts again gets new devices, while its neighbour keeps the old ones.
    let one_restarted = || Readings { assignments: assigned("1"), ..remembered() };
    assert_eq!(held(Readings { pods: pods(2), ..one_restarted() }), expect("01", "0"));
    assert_eq!(held(one_restarted()), expect("1", ""));
    let sandboxes = [("p".into(), Sandbox::default())].into();
    assert_eq!(held(Readings { sandboxes, ..remembered() }), expect("", ""));
}

#[test]
fn a_pod_whose_container_waits_to_restart_holds_what_the_kubelet_will_replay() {
    let pods = vec![PodFacts { resources: vec![CHIP.into()], ..bound().remove(0) }];
    let sandboxes = [("p".into(), Sandbox::default())].into();
    let waiting = Readings { pods, sandboxes, assignments: assigned("1"), ..Readings::default() };
    assert_eq!(held(waiting), expect("1", ""));
}

#[test]
fn a_claims_container_and_a_tenants_own_variables_hold_nothing() {
    assert_eq!(held(running("/dev/acme1", &["POLYDRA_DEVICE_ACME_1"])), expect("", ""));
    let forged = || running("/dev/x", &[API_VARIABLE, "POLYDRA_DEVICE_ACME_1"]);
    assert_eq!(held(Readings { pods: bound(), ..forged() }), expect("", ""));
    assert_eq!(held(forged()), expect("", ""));
}

#[test]
fn our_response_names_its_device_whatever_the_id_has_come_to_mean() {
    let mut assignments = assigned("0");
    assignments[0].our_devices = Some(vec!["acme-2".into()]);
    assert_eq!(
        held(Readings { pods: bound(), assignments, ..Readings::default() }),
        expect("2", "2")
    );
}
