//! Layouts after a reboot: those that were found standing, and those that cannot be made again.

use polydra_sim::{nvidia, sysfs};

use super::*;

const HALVES: &str = "3g.40gb, 3g.40gb";
const BOOT_ID: &str = "proc/sys/kernel/random/boot_id";

/// A node whose claims are listed for as long as it runs, as those of living pods are.
fn with_listed_claims(gpus: &[nvidia::Gpu]) -> (SimulatedNode, ApiServer) {
    let api = ApiServer::new();
    (SimulatedNode::in_cluster(&api, gpus, ""), api)
}

#[track_caller]
fn await_prepared(node: &mut SimulatedNode, claim: &str) {
    wait_for("the claim", || node.prepare(claim), |outcome| *outcome == Outcome::Done);
}

#[test]
fn functions_that_were_found_standing_are_made_for_their_holder() {
    let (node, api) = with_listed_claims(&[]);
    let mut node = with_hardware(node, install_intel);
    b60().add_vfs(&node.tree, 1).unwrap();
    restart(&mut node, &layout("vf, vf"));
    let claim = node.hold(&format!("{INTEL}--vf-1"));
    node.stop();
    reboot_intel(&node.tree);
    restart(&mut node, &layout("vf, vf"));
    wait_until("the functions", || vf_count(&node) == 2);
    await_prepared(&mut node, &claim);
    await_published(&api, &parts(INTEL, "vf", 2));
}

#[test]
fn a_mode_that_was_found_standing_is_recorded_while_a_part_is_held() {
    let (node, api) = with_listed_claims(&[]);
    let split = |tree: &Tree| amd::install(tree, &[amd::Gpu { partitions: 8, ..mi300x() }], 0);
    let mut node = with_hardware(node, |tree| split(tree).unwrap());
    restart(&mut node, "");
    node.hold(&format!("{AMD}--cpx-3"));
    restart(&mut node, &layout("cpx"));
    wait_until("the entry", || has_entry(&node, AMD));
    await_published(&api, &parts(AMD, "cpx", 8));
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
}

#[test]
fn the_holder_of_anothers_instance_holds_up_a_layout_only_until_a_reboot() {
    let instances = vec![("3g.40gb", 1, 0, 40448), ("3g.40gb", 2, 0, 40448)];
    let (mut node, api) = with_listed_claims(&[nvidia::Gpu { mig: Some(instances), ..h100() }]);
    node.tree.write(BOOT_ID, "first").unwrap();
    restart(&mut node, &layout(HALVES));
    let claim = node.hold(&format!("{GPU}--3g-40gb-1-0"));
    node.stop();

    // Without a reboot, its container keeps nodes that would open one of the new instances.
    nvidia::reboot(&node.tree).unwrap();
    node.tree.write(BOOT_ID, "first").unwrap();
    restart(&mut node, &layout(HALVES));
    await_problem(&api, &format!("its new layout waits for the end of claim default/{claim}"));

    node.stop();
    nvidia::reboot(&node.tree).unwrap();
    restart(&mut node, &layout(HALVES));
    let halves = [part("3g.40gb", 0), part("3g.40gb", 4)];
    await_published(&api, &halves);
    halves.iter().for_each(|half| drop(node.hold(half)));
    assert!(matches!(node.prepare(&claim), Outcome::Refused(_)));
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_eq!(node.instances(), halves.into());
}

/// Holds the first of a layout's parts across a reboot after which the layout cannot be made.
fn fail_to_restore(
    (mut node, api): (SimulatedNode, ApiServer),
    (profiles, parts): (&str, &[String]),
    (reboot_and_block, cause): (fn(&Tree), &str),
    unblock: fn(&Tree),
) {
    restart(&mut node, &layout(profiles));
    await_published(&api, parts);
    let claim = node.hold(&parts[0]);
    node.stop();
    reboot_and_block(&node.tree);
    restart(&mut node, &layout(profiles));
    let health = || {
        let status = api.get("acceleratornodes", NODE).unwrap_or_default()["status"].take();
        let mut devices = status["devices"].as_array().into_iter().flatten();
        devices.find(|device| device["name"] == parts[1]).map(ToString::to_string)
    };
    wait_for(cause, health, |device| device.as_ref().is_some_and(|device| device.contains(cause)));
    let refusal = node.refusal_of(&parts[1]);
    assert!(refusal.contains("is unhealthy") && refusal.contains(cause), "{refusal}");

    unblock(&node.tree);
    await_prepared(&mut node, &claim);
}

#[test]
fn partitions_whose_mode_cannot_be_restored_are_unhealthy() {
    let block = |tree: &Tree| {
        reboot_amd(tree);
        open_kfd(tree, 70, 2);
    };
    fail_to_restore(
        reporting("", install_amd),
        ("cpx", &parts(AMD, "cpx", 8)),
        (block, "waits for process 70 (gpuagent)"),
        |tree| tree.remove("sys/class/kfd/kfd/proc/70").unwrap(),
    );
}

#[test]
fn functions_that_cannot_be_restored_are_unhealthy() {
    let block = |tree: &Tree| {
        reboot_intel(tree);
        sysfs::refuse(tree, "sriov_numvfs", "2", ENOMEM).unwrap();
    };
    fail_to_restore(
        reporting("", install_intel),
        ("vf, vf", &parts(INTEL, "vf", 2)),
        (block, "cannot enable its virtual functions"),
        |tree| sysfs::refuse(tree, "sriov_numvfs", "3", ENOMEM).unwrap(),
    );
}

#[test]
fn instances_that_cannot_be_restored_are_unhealthy() {
    let block = |tree: &Tree| {
        nvidia::reboot(tree).unwrap();
        nvidia::set_faults(tree, "nvmlDeviceSetMigMode 999").unwrap();
    };
    fail_to_restore(
        with_listed_claims(&[h100()]),
        (HALVES, &[part("3g.40gb", 0), part("3g.40gb", 4)]),
        (block, "cannot turn MIG mode on"),
        |tree| nvidia::set_faults(tree, "").unwrap(),
    );
}
