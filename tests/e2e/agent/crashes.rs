//! Kills the agent before and after every change that it makes to a GPU. `SEED` chooses the parts,
//! and what the kubelet does next.

use std::collections::{BTreeMap, BTreeSet};

use polydra_sim::nvidia::{self, Modes, Moment};
use serde_json::json;

use crate::node::*;

/// How many changes a round makes: MIG mode on and off, two calls to make and two to destroy each
/// of two partitions, and a time slice set and undone.
const CHANGES: usize = 12;
const MOMENTS: [Moment; 2] = [Moment::Before, Moment::After];
const LOW_PARTS: [(&str, u32); 4] =
    [("4g.40gb", 0), ("3g.40gb", 0), ("2g.20gb", 2), ("1g.10gb", 1)];
const HIGH_PARTS: [(&str, u32); 4] =
    [("3g.40gb", 4), ("2g.20gb", 4), ("1g.20gb", 6), ("1g.10gb+me", 5)];

struct Run<'a> {
    node: &'a mut SimulatedNode,
    random: &'a mut fastrand::Rng,
    reboots: bool,
    /// The device of each claim that is held.
    held: BTreeMap<String, String>,
    kills: usize,
}

impl Run<'_> {
    fn prepare(&mut self, uid: &str, device: &str) {
        self.held.insert(uid.into(), device.into());
        let outcome = self.node.prepare(uid);
        if outcome != Outcome::Killed {
            assert_eq!(outcome, Outcome::Done);
            return self.check();
        }
        self.recover();
        // The claim's pod may have been deleted meanwhile.
        if self.random.bool() { self.prepare(uid, device) } else { self.unprepare(uid) }
    }

    fn unprepare(&mut self, uid: &str) {
        let outcome = self.node.unprepare(uid);
        if outcome == Outcome::Killed {
            self.recover();
            return self.unprepare(uid);
        }
        assert_eq!(outcome, Outcome::Done);
        self.held.remove(uid);
        self.check();
    }

    fn recover(&mut self) {
        self.kills += 1;
        if self.reboots {
            nvidia::reboot(&self.node.tree).unwrap();
        }
        self.node.start(None);
    }

    /// Checks that the GPU has each partition and setting that is held, once, and nothing else.
    fn check(&self) {
        let (modes, has_whole) =
            (self.node.modes(), self.held.values().any(|device| device == GPU));
        let parts: BTreeSet<_> =
            self.held.values().filter(|device| *device != GPU).cloned().collect();
        assert_eq!(self.node.instances(), parts);
        assert_eq!([modes.mig, modes.pending_mig], [!parts.is_empty(); 2]);
        assert_eq!(modes.time_slice, if has_whole { 3 } else { 0 });
        assert_eq!(self.node.journal().exists(), !self.held.is_empty());
        for (id, instance) in &modes.instances {
            let name = part(&instance.profile, instance.start);
            let (uid, _) = self.held.iter().find(|(_, device)| **device == name).unwrap();
            assert_eq!(self.node.capabilities(uid), [3 + id * 9, 4 + id * 9].into());
        }
    }
}

fn kill_at_every_step(reboots: bool) {
    let seed = std::env::var("SEED").map_or(6, |seed| seed.parse().unwrap());
    let (mut node, mut random) =
        (SimulatedNode::new(&[h100()], ON_DEMAND), fastrand::Rng::with_seed(seed));
    node.start(None);
    for (nth, moment) in (1..=CHANGES + 1).flat_map(|nth| MOMENTS.map(|moment| (nth, moment))) {
        let mut claims = [LOW_PARTS, HIGH_PARTS].map(|parts| {
            let (profile, start) = random.choice(parts).unwrap();
            (node.claim(&part(profile, start), json!({})), part(profile, start))
        });
        println!("SEED={seed}: {moment:?} change {nth} of {claims:?}");
        let whole = node.claim(GPU, json!({"nvidia": {"timeSlice": "long"}}));
        node.kill_at(moment, nth);
        let mut run =
            Run { node: &mut node, random: &mut random, reboots, held: BTreeMap::new(), kills: 0 };
        run.random.shuffle(&mut claims);
        claims.iter().for_each(|(uid, device)| run.prepare(uid, device));
        run.random.shuffle(&mut claims);
        claims.iter().for_each(|(uid, _)| run.unprepare(uid));
        run.prepare(&whole, GPU);
        run.unprepare(&whole);
        // The last round shows that there is no further step.
        assert_eq!(run.kills, usize::from(nth <= CHANGES));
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
