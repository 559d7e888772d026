//! What the agent leaves alone: the instances of others, and those that are in use.

use std::fs;

use polydra_sim::nvidia::{self, Gpu, Modes, Moment};
use polydra_sim::{Load, set_load};
use serde_json::json;

use crate::bench::*;

const HALF: nvidia::Instance = ("3g.40gb", 2, 0, 40448);

fn started(gpu: Gpu) -> Bench {
    let mut bench = Bench::new(&[gpu], ON_DEMAND);
    bench.start(None);
    bench
}

#[track_caller]
fn assert_refused(outcome: Outcome, part: &str) {
    assert!(matches!(&outcome, Outcome::Refused(cause) if cause.contains(part)), "{outcome:?}");
}

fn occupy(bench: &Bench, device: &str, processes: u32) {
    set_load(&bench.tree, device, &Load { processes, ..Load::default() }).unwrap();
}

#[test]
fn anothers_instance_at_our_place_survives_whenever_it_came() {
    // Before ours is made, after a reboot took ours, and just after ours is destroyed.
    for (moment, nth, reboots) in
        [(Moment::Before, 2, false), (Moment::Before, 4, true), (Moment::After, 5, false)]
    {
        let mut bench = started(h100());
        bench.kill_at(moment, nth);
        let claim = bench.claim(&part("3g.40gb", 4), json!({}));
        assert!(
            bench.prepare(&claim) == Outcome::Killed || bench.unprepare(&claim) == Outcome::Killed
        );
        if reboots {
            nvidia::reboot(&bench.tree).unwrap();
        }
        nvidia::add_instances(&bench.tree, &h100(), &[HALF]).unwrap();
        let before = (bench.modes(), nvidia::journal(&bench.tree));
        bench.start(None);
        assert_refused(bench.prepare(&claim), &part("3g.40gb", 4));
        assert_eq!(bench.unprepare(&claim), Outcome::Done);
        assert_eq!((bench.modes(), nvidia::journal(&bench.tree)), before);
    }
}

#[test]
fn parts_come_and_go_beside_anothers_instance_and_in_a_mode_that_we_did_not_set() {
    for gpu in [Gpu { mig: Some(vec![HALF]), ..h100() }, Gpu::a100(BUS, 0, Some(Vec::new()))] {
        let mut bench = started(gpu);
        let before = bench.modes();
        let claim = bench.hold(&part("1g.10gb", 3));
        assert!(bench.instances().contains(&part("1g.10gb", 3)));
        assert_eq!(bench.unprepare(&claim), Outcome::Done);
        let whole = bench.claim(GPU, json!({}));
        assert_refused(bench.prepare(&whole), "only its parts can be had");
        assert_eq!((bench.modes(), bench.note().exists()), (before, false));
    }
}

#[test]
fn a_busy_instance_keeps_its_claim_and_holds_up_no_other() {
    let (mut bench, half) = (started(h100()), part("3g.40gb", 4));
    let claim = bench.hold(&half);
    occupy(&bench, &half, 1);
    assert_refused(bench.unprepare(&claim), "3g.40gb at slice 4: a process is using it");
    let other = bench.hold(&part("1g.10gb", 0));
    assert_eq!(bench.unprepare(&other), Outcome::Done);
    assert_eq!(bench.instances(), [half.clone()].into());
    occupy(&bench, &half, 0);
    assert_eq!((bench.unprepare(&claim), bench.modes()), (Outcome::Done, Modes::default()));
}

#[test]
fn a_busy_gpu_is_not_left_with_a_pending_mode() {
    let mut bench = started(h100());
    occupy(&bench, GPU, 1);
    let claim = bench.claim(&part("1g.10gb", 0), json!({}));
    assert_refused(bench.prepare(&claim), "cannot turn MIG mode on: a process is using it");
    assert_eq!((bench.unprepare(&claim), bench.modes()), (Outcome::Done, Modes::default()));
}

#[test]
fn no_holder_gets_what_the_last_one_left() {
    let (mut bench, half) = (started(h100()), part("3g.40gb", 4));
    let count = |bench: &Bench| {
        nvidia::journal(&bench.tree).iter().filter(|line| line.contains("create-gi")).count()
    };
    for (next, made) in [(half.as_str(), 2), (GPU, 3)] {
        let first = bench.hold(&half);
        nvidia::set_faults(&bench.tree, "nvmlComputeInstanceDestroy 999").unwrap();
        assert_eq!(bench.unprepare(&first), Outcome::Done);
        let second = bench.claim(next, json!({}));
        assert_refused(bench.prepare(&second), "cannot destroy the MIG instance");
        nvidia::set_faults(&bench.tree, "").unwrap();
        assert_eq!((bench.prepare(&second), count(&bench)), (Outcome::Done, made));
        assert_eq!(bench.modes().mig, next != GPU);
        assert_eq!(bench.unprepare(&second), Outcome::Done);
    }
}

#[test]
fn a_reboot_restores_a_held_part_unasked_even_when_its_rule_is_gone() {
    let (mut bench, half) = (started(h100()), part("3g.40gb", 4));
    let claim = bench.hold(&half);
    bench.stop();
    bench.configure("");
    nvidia::reboot(&bench.tree).unwrap();
    bench.start(None);
    wait_for("the part", || bench.instances(), |all| all.contains(&half));
    assert_eq!([bench.prepare(&claim), bench.unprepare(&claim)], [Outcome::Done, Outcome::Done]);
    assert_eq!(bench.modes(), Modes::default());
}

#[test]
fn the_note_of_a_later_release_is_left_as_it_is_and_so_is_its_gpu() {
    let mut bench = started(h100());
    let claim = bench.hold(&part("3g.40gb", 4));
    bench.stop();
    let note =
        fs::read_to_string(bench.note()).unwrap().replace(r#""version":1"#, r#""version":2"#);
    fs::write(bench.note(), &note).unwrap();
    let before = bench.modes();
    bench.start(None);
    assert_refused(bench.prepare(&claim), "a later release wrote it");
    assert_eq!(bench.unprepare(&claim), Outcome::Done);
    assert_eq!((bench.modes(), fs::read_to_string(bench.note()).unwrap()), (before, note));
}
