//! A layout that a reboot took while the vendor served its GPU, whose plugin then gave out the GPU.

use std::fs;

use polydra_sim::{Tree, nvidia};

use super::*;
use crate::node::{GPU, wait_until};
use crate::splits::{self, AMD, INTEL};

/// Stores the outcome of a hand-back or a takeover. The agent cannot complete either here, since
/// this node has no container runtime to ask.
fn set_role(rig: &Rig, family: &str, role: &str) {
    let path = rig.node.plugin_path("serving.json");
    let mut stored: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    stored["families"][family] = json!({"role": role, "rivalSeen": true, "draRivalSeen": false});
    (stored["sides"], stored["listed"]) = (json!({}), json!([]));
    fs::write(path, stored.to_string()).unwrap();
}

/// Says whether the GPU has any partition.
type IsSplit = fn(&SimulatedNode) -> bool;

/// The vendor's pod gets `id` of `resource`.
fn take_over_again(
    mut rig: Rig,
    (family, device, profiles): (&str, &str, &str),
    (resource, id): (&str, &str),
    (reboot, is_split): (fn(&Tree), IsSplit),
) {
    rig.cluster.label(&format!("polydra.dev/takeover.{family}"), "true".into());
    rig.node.configure(&splits::layout(profiles));
    rig.node.start(None);
    let has_parts = |(_, ids): &(String, Vec<String>)| ids.len() > 1;
    wait_for("the partitions", || rig.kubelet.view(), has_parts);
    rig.node.stop();

    set_role(&rig, family, "off");
    reboot(&rig.node.tree);
    rig.admit_holder_of(resource, id);
    rig.node.start(None);
    rig.await_family("TakingOver");
    wait_until("the record of the pod", || rig.node.record("pod-0a").exists());
    rig.node.stop();
    set_role(&rig, family, "serving");
    rig.node.start(None);
    let is_decided = || !splits::has_entry(&rig.node, device) || is_split(&rig.node);
    wait_until("the layout to be forgotten or restored", is_decided);
    assert!(!is_split(&rig.node));
    rig.await_problem("its new layout waits for the end of pod default/holder");
    assert!(!is_split(&rig.node));
}

fn rig_with(install: fn(&Tree)) -> Rig {
    let rig = Rig::new(&[]);
    Rig { node: splits::with_hardware(rig.node, install), ..rig }
}

#[test]
fn a_compute_mode_is_not_restored_under_the_vendors_pod() {
    take_over_again(
        rig_with(splits::install_amd),
        ("amd", AMD, "cpx"),
        ("amd.com/gpu", "0000:05:00.0"),
        (splits::reboot_amd, |node| splits::mode(node) != "spx"),
    );
}

#[test]
fn functions_are_not_restored_under_the_vendors_pod() {
    take_over_again(
        rig_with(splits::install_intel),
        ("intel-gpu", INTEL, "vf, vf"),
        ("gpu.intel.com/xe", "card1-0"),
        (splits::reboot_intel, |node| splits::vf_count(node) != 0),
    );
}

#[test]
fn instances_are_not_restored_under_the_vendors_pod() {
    take_over_again(
        Rig::new(&[h100()]),
        ("nvidia", GPU, "3g.40gb, 3g.40gb"),
        (RESOURCE, &h100().uuid()),
        (|tree| nvidia::reboot(tree).unwrap(), |node| !node.instances().is_empty()),
    );
}
