//! Kills the agent before and after every write to sysfs. `SEED` chooses the parts and the layouts,
//! and what the kubelet does next.

use std::fs;

use polydra_sim::sysfs;

use super::*;

const MODES: [(&str, u32); 3] = [("dpx", 2), ("qpx", 4), ("cpx", 8)];
/// How many switches a round makes: to each of two modes, and back.
const SWITCHES: usize = 4;

/// Checks that the GPU is in its holders' mode or else whole, and that each has its own part.
fn check(node: &SimulatedNode, held: &Held) {
    let mut wanted = "spx";
    for (uid, device) in held {
        let index;
        let part = device.strip_prefix(&format!("{AMD}--")).unwrap_or("spx-0");
        (wanted, index) = part.split_once('-').unwrap();
        assert_eq!(render_nodes(node, uid), [128 + index.parse::<u32>().unwrap()]);
    }
    assert_eq!(mode(node), wanted);
    assert_eq!(has_entry(node, AMD), wanted != "spx");
}

fn kill_at_every_switch(reboots: bool) {
    let mut node = with_hardware(SimulatedNode::new(&[], ON_DEMAND), install_amd);
    let mut random = seeded();
    let recover = |node: &mut SimulatedNode| {
        if reboots {
            reboot_amd(&node.tree);
        }
        node.start(None);
    };
    node.start(None);
    for (moment, nth, kills) in kill_points(SWITCHES) {
        node.kill_at(moment, nth);
        let mut run = CrashRun::new(&mut node, &mut random, &recover, &check);
        for (mode, count) in run.random.choose_multiple(MODES, 2) {
            let indices = run.random.choose_multiple(0..count, 2).into_iter();
            let parts = Vec::from_iter(indices.map(|index| format!("{AMD}--{mode}-{index}")));
            run.hold_together(&parts, &json!({}));
        }
        run.hold_together(&[AMD.into()], &json!({}));
        assert_eq!(run.kills, kills);
    }
}

#[test]
fn no_mode_is_left_behind_by_a_crash_at_any_step() {
    kill_at_every_switch(false);
}

#[test]
fn no_mode_is_left_behind_by_a_reboot_at_any_step() {
    kill_at_every_switch(true);
}

/// Kills the agent before and after each write until the hardware `is_done`, and leaves an agent
/// running. A reboot undoes the writes so far, so each new agent then gets one write further.
fn crash_until(
    node: &mut SimulatedNode,
    reboot: Option<fn(&Tree)>,
    is_done: impl Fn(&SimulatedNode) -> bool,
) {
    for (nth, moment) in (1..).flat_map(|nth| MOMENTS.map(|moment| (nth, moment))) {
        node.start(Some((moment, if reboot.is_some() { nth } else { 1 })));
        wait_until("the agent to die or finish", || node.is_killed() || is_done(node));
        if is_done(node) {
            break;
        }
        reboot.inspect(|reboot| reboot(&node.tree));
    }
    node.stop();
    reboot.inspect(|reboot| reboot(&node.tree));
    node.start(None);
    wait_until("the hardware", || is_done(node));
}

/// Makes a layout, holds a part of it across a reboot, changes the layout and undoes it.
fn live_through_layouts(
    node: &mut SimulatedNode,
    (reboot, reboots_at_each_step): (fn(&Tree), bool),
    [first, second]: [&str; 2],
    (device, part, render_node): (&str, &str, u32),
    has: impl Fn(&SimulatedNode, &str) -> bool,
) {
    let at_each_step = reboots_at_each_step.then_some(reboot);
    node.configure(&layout(first));
    crash_until(node, at_each_step, |node| has(node, first));

    // The agent offers the parts a moment after it has made them.
    let claim = node.claim(&format!("{device}--{part}"), json!({}));
    wait_for("the part", || node.prepare(&claim), |outcome| *outcome == Outcome::Done);
    node.stop();
    reboot(&node.tree);
    crash_until(node, at_each_step, |node| has(node, first));
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(render_nodes(node, &claim), [render_node]);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert!(has(node, first));

    node.stop();
    node.configure(&layout(second));
    crash_until(node, at_each_step, |node| has(node, second));
    node.stop();
    node.configure("");
    crash_until(node, at_each_step, |node| has(node, "") && !has_entry(node, device));
    let whole = node.claim(device, json!({}));
    wait_for("the whole GPU", || node.prepare(&whole), |outcome| *outcome == Outcome::Done);
}

/// Returns the two modes, and the writes that took effect.
fn amd_layouts(reboots: bool) -> ([&'static str; 2], Vec<String>) {
    let mut node = with_hardware(SimulatedNode::new(&[], ""), install_amd);
    let mut modes = MODES;
    seeded().shuffle(&mut modes);
    let modes = [modes[0].0, modes[1].0];
    let has = |node: &SimulatedNode, layout: &str| mode(node).replace("spx", "") == layout;
    let part = (AMD, &*format!("{}-1", modes[0]), 129);
    live_through_layouts(&mut node, (reboot_amd, reboots), modes, part, has);
    (modes, sysfs::journal(&node.tree))
}

#[test]
fn a_mode_is_laid_out_restored_changed_and_undone_with_no_step_repeated() {
    let ([first, second], writes) = amd_layouts(false);
    let write = |mode: &str| format!("current_compute_partition {}", mode.to_uppercase());
    assert_eq!(writes, [first, first, second, "spx"].map(write));
}

#[test]
fn a_modes_layout_survives_a_reboot_at_any_step() {
    amd_layouts(true);
}

/// Returns the writes that took effect.
fn intel_layouts(reboots: bool) -> Vec<String> {
    let mut node = with_hardware(SimulatedNode::new(&[], ""), install_intel);
    let has = |node: &SimulatedNode, layout: &str| {
        let limit = |number: usize, name: &str| {
            let file = format!("{}/sriov_admin/vf{number}/profile/{name}", b60().function.dir());
            fs::read_to_string(node.tree.path(file)).unwrap()
        };
        let limits =
            |number| limit(number, "exec_quantum_ms") + &limit(number, "preempt_timeout_us");
        let count = layout.matches("vf").count();
        usize::from(vf_count(node)) == count && (1..=count).all(|vf| limits(vf) == "16\n16000\n")
    };
    let part = (INTEL, "vf-0", 129);
    live_through_layouts(&mut node, (reboot_intel, reboots), ["vf", "vf, vf"], part, has);
    sysfs::journal(&node.tree)
}

#[test]
fn functions_are_enabled_restored_changed_and_disabled_with_no_step_repeated() {
    let limits = ["exec_quantum_ms 16", "preempt_timeout_us 16000"];
    let one = [&["sriov_numvfs 1"][..], &limits].concat();
    let two = [&["sriov_numvfs 0", "sriov_numvfs 2"][..], &limits, &limits].concat();
    assert_eq!(intel_layouts(false), [&one[..], &one, &two, &["sriov_numvfs 0"]].concat());
}

#[test]
fn a_layout_of_functions_survives_a_reboot_at_any_step() {
    intel_layouts(true);
}
