//! The agent leaves alone the MIG instances that others made, and those that are in use.

use std::fs;

use polydra_sim::nvidia::{self, Gpu, Modes, Moment};
use polydra_sim::{Load, set_load};
use serde_json::json;

use crate::node::*;

const HALF: nvidia::Instance = ("3g.40gb", 2, 0, 40448);

fn started(gpu: Gpu) -> SimulatedNode {
    let mut node = SimulatedNode::new(&[gpu], ON_DEMAND);
    node.start(None);
    node
}

#[track_caller]
fn assert_refused(outcome: Outcome, part: &str) {
    assert!(matches!(&outcome, Outcome::Refused(cause) if cause.contains(part)), "{outcome:?}");
}

fn occupy(node: &SimulatedNode, device: &str, processes: u32) {
    set_load(&node.tree, device, &Load { processes, ..Load::default() }).unwrap();
}

#[test]
fn anothers_instance_at_our_place_survives_whenever_it_came() {
    // The other instance comes before ours is made, after a reboot has taken ours, and just after
    // ours is destroyed.
    for (moment, nth, reboots) in
        [(Moment::Before, 2, false), (Moment::Before, 4, true), (Moment::After, 5, false)]
    {
        let mut node = started(h100());
        node.kill_at(moment, nth);
        let claim = node.claim(&part("3g.40gb", 4), json!({}));
        assert!(
            node.prepare(&claim) == Outcome::Killed || node.unprepare(&claim) == Outcome::Killed
        );
        if reboots {
            nvidia::reboot(&node.tree).unwrap();
        }
        nvidia::add_instances(&node.tree, &h100(), &[HALF]).unwrap();
        let before = (node.modes(), nvidia::journal(&node.tree));
        node.start(None);
        assert_refused(node.prepare(&claim), &part("3g.40gb", 4));
        assert_eq!(node.unprepare(&claim), Outcome::Done);
        assert_eq!((node.modes(), nvidia::journal(&node.tree)), before);
    }
}

#[test]
fn parts_come_and_go_beside_anothers_instance_and_in_a_mode_that_we_did_not_set() {
    for gpu in [Gpu { mig: Some(vec![HALF]), ..h100() }, Gpu::a100(BUS, 0, Some(Vec::new()))] {
        let mut node = started(gpu);
        let before = node.modes();
        let claim = node.hold(&part("1g.10gb", 3));
        assert!(node.instances().contains(&part("1g.10gb", 3)));
        assert_eq!(node.unprepare(&claim), Outcome::Done);
        let whole = node.claim(GPU, json!({}));
        assert_refused(node.prepare(&whole), "only its parts can be had");
        assert_eq!((node.modes(), node.journal().exists()), (before, false));
    }
}

#[test]
fn a_busy_instance_keeps_its_claim_and_holds_up_no_other() {
    let (mut node, half) = (started(h100()), part("3g.40gb", 4));
    let claim = node.hold(&half);
    occupy(&node, &half, 1);
    assert_refused(node.unprepare(&claim), "3g.40gb at slice 4: a process is using it");
    let other = node.hold(&part("1g.10gb", 0));
    assert_eq!(node.unprepare(&other), Outcome::Done);
    assert_eq!(node.instances(), [half.clone()].into());
    occupy(&node, &half, 0);
    assert_eq!((node.unprepare(&claim), node.modes()), (Outcome::Done, Modes::default()));
}

#[test]
fn a_busy_gpu_is_not_left_with_a_pending_mode() {
    let mut node = started(h100());
    occupy(&node, GPU, 1);
    let claim = node.claim(&part("1g.10gb", 0), json!({}));
    assert_refused(node.prepare(&claim), "cannot turn MIG mode on: a process is using it");
    assert_eq!((node.unprepare(&claim), node.modes()), (Outcome::Done, Modes::default()));
}

#[test]
fn no_holder_gets_what_the_last_one_left() {
    let (mut node, half) = (started(h100()), part("3g.40gb", 4));
    let count = |node: &SimulatedNode| {
        nvidia::journal(&node.tree).iter().filter(|line| line.contains("create-gi")).count()
    };
    for (next, made) in [(half.as_str(), 2), (GPU, 3)] {
        let first = node.hold(&half);
        nvidia::set_faults(&node.tree, "nvmlComputeInstanceDestroy 999").unwrap();
        assert_eq!(node.unprepare(&first), Outcome::Done);
        let second = node.claim(next, json!({}));
        assert_refused(node.prepare(&second), "cannot destroy the MIG instance");
        nvidia::set_faults(&node.tree, "").unwrap();
        assert_eq!((node.prepare(&second), count(&node)), (Outcome::Done, made));
        assert_eq!(node.modes().mig, next != GPU);
        assert_eq!(node.unprepare(&second), Outcome::Done);
    }
}

#[test]
fn a_reboot_restores_a_held_part_unasked_even_when_its_rule_is_gone() {
    let (mut node, half) = (started(h100()), part("3g.40gb", 4));
    let claim = node.hold(&half);
    node.stop();
    node.configure("");
    nvidia::reboot(&node.tree).unwrap();
    node.start(None);
    wait_for("the part", || node.instances(), |all| all.contains(&half));
    assert_eq!([node.prepare(&claim), node.unprepare(&claim)], [Outcome::Done, Outcome::Done]);
    assert_eq!(node.modes(), Modes::default());
}

#[test]
fn the_journal_of_a_later_release_is_left_as_it_is_and_so_is_its_gpu() {
    let mut node = started(h100());
    let claim = node.hold(&part("3g.40gb", 4));
    node.stop();
    let journal =
        fs::read_to_string(node.journal()).unwrap().replace(r#""version":1"#, r#""version":2"#);
    fs::write(node.journal(), &journal).unwrap();
    let before = node.modes();
    node.start(None);
    assert_refused(node.prepare(&claim), "a later release wrote it");
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_eq!((node.modes(), fs::read_to_string(node.journal()).unwrap()), (before, journal));
}
