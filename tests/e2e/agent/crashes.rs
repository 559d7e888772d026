//! Kills the agent before and after every change that it makes to a GPU. `SEED` chooses the parts,
//! and what the kubelet does next.

use std::collections::BTreeSet;

use polydra_sim::nvidia::{self, Modes};
use serde_json::json;

use crate::node::*;

/// How many changes a round makes: MIG mode on and off, two calls to make and two to destroy each
/// of two partitions, and a time slice set and undone.
const CHANGES: usize = 12;
const LOW_PARTS: [(&str, u32); 4] =
    [("4g.40gb", 0), ("3g.40gb", 0), ("2g.20gb", 2), ("1g.10gb", 1)];
const HIGH_PARTS: [(&str, u32); 4] =
    [("3g.40gb", 4), ("2g.20gb", 4), ("1g.20gb", 6), ("1g.10gb+me", 5)];

/// Checks that the GPU has each partition and setting that is held, once, and nothing else.
fn check(node: &SimulatedNode, held: &Held) {
    let (modes, has_whole) = (node.modes(), held.values().any(|device| device == GPU));
    let parts: BTreeSet<_> = held.values().filter(|device| *device != GPU).cloned().collect();
    assert_eq!(node.instances(), parts);
    assert_eq!([modes.mig, modes.pending_mig], [!parts.is_empty(); 2]);
    assert_eq!(modes.time_slice, if has_whole { 3 } else { 0 });
    assert_eq!(node.journal().exists(), !held.is_empty());
    for (id, instance) in &modes.instances {
        let name = part(&instance.profile, instance.start);
        let (uid, _) = held.iter().find(|(_, device)| **device == name).unwrap();
        assert_eq!(node.capabilities(uid), [3 + id * 9, 4 + id * 9].into());
    }
}

fn kill_at_every_step(reboots: bool) {
    let (mut node, mut random) = (SimulatedNode::new(&[h100()], ON_DEMAND), seeded());
    let recover = |node: &mut SimulatedNode| {
        if reboots {
            nvidia::reboot(&node.tree).unwrap();
        }
        node.start(None);
    };
    node.start(None);
    for (moment, nth, kills) in kill_points(CHANGES) {
        let parts = [LOW_PARTS, HIGH_PARTS].map(|parts| random.choice(parts).unwrap());
        node.kill_at(moment, nth);
        let mut run = CrashRun::new(&mut node, &mut random, &recover, &check);
        run.hold_together(&parts.map(|(profile, start)| part(profile, start)), &json!({}));
        run.hold_together(&[GPU.into()], &json!({"nvidia": {"timeSlice": "long"}}));
        assert_eq!(run.kills, kills);
    }
}

#[test]
fn no_instance_is_leaked_or_doubled_by_a_crash_at_any_step() {
    kill_at_every_step(false);
}

#[test]
fn no_instance_is_leaked_or_doubled_by_a_reboot_at_any_step() {
    kill_at_every_step(true);
}

/// Kills the agent before and after each change until `is_done`. Returns the number of changes.
fn crash_until(node: &mut SimulatedNode, is_done: impl Fn(&SimulatedNode) -> bool) -> usize {
    let before = nvidia::journal(&node.tree).len();
    while !is_done(node) {
        for moment in MOMENTS {
            node.start(Some((moment, 1)));
            wait_until("the agent to die", || node.is_killed());
        }
    }
    nvidia::journal(&node.tree).len() - before
}

#[test]
fn a_layout_is_made_restored_and_undone_with_no_step_repeated() {
    let mut node = SimulatedNode::new(&[h100()], "partitions: [{layout: [1g.10gb, 3g.40gb]}]");
    let stands =
        |node: &SimulatedNode| node.instances() == [part("3g.40gb", 4), part("1g.10gb", 3)].into();
    assert_eq!(crash_until(&mut node, stands), 5);

    node.start(None);
    let claim = node.hold(&part("3g.40gb", 4));
    node.stop();
    nvidia::reboot(&node.tree).unwrap();
    assert_eq!(crash_until(&mut node, stands), 5);
    node.start(None);
    assert_eq!([node.prepare(&claim), node.unprepare(&claim)], [Outcome::Done, Outcome::Done]);
    assert!(stands(&node));

    node.stop();
    node.configure("");
    assert_eq!(crash_until(&mut node, |node| node.modes() == Modes::default()), 5);
    node.start(None);
    wait_until("the journal to go", || !node.journal().exists());
}
