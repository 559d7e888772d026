//! A kubelet that goes on preparing and unpreparing claims while its agent is killed.

use std::collections::BTreeMap;

use polydra_sim::nvidia::Moment;
use serde_json::Value;

use super::{Outcome, SimulatedNode};

pub const MOMENTS: [Moment; 2] = [Moment::Before, Moment::After];

/// The device of each claim that is held, by the claim's UID.
pub type Held = BTreeMap<String, String>;

/// Random numbers from `SEED`, or else from a fixed seed.
pub fn seeded() -> fastrand::Rng {
    let seed = std::env::var("SEED").map_or(6, |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Each moment at which to kill an agent that makes this many changes, with how many kills it
/// causes. The last two come after the last change, and show that there is no further one.
pub fn kill_points(changes: usize) -> impl Iterator<Item = (Moment, usize, usize)> {
    let points = (1..=changes + 1).flat_map(|nth| MOMENTS.map(|moment| (moment, nth)));
    points.map(move |(moment, nth)| {
        println!("{moment:?} change {nth}");
        (moment, nth, usize::from(nth <= changes))
    })
}

pub struct CrashRun<'a> {
    pub node: &'a mut SimulatedNode,
    pub random: &'a mut fastrand::Rng,
    /// Starts a new agent, after whatever else the crash is to take with it.
    recover: &'a dyn Fn(&mut SimulatedNode),
    /// Asserts what must hold after each call that has been answered.
    check: &'a dyn Fn(&SimulatedNode, &Held),
    held: Held,
    pub kills: usize,
}

impl<'a> CrashRun<'a> {
    pub fn new(
        node: &'a mut SimulatedNode,
        random: &'a mut fastrand::Rng,
        recover: &'a dyn Fn(&mut SimulatedNode),
        check: &'a dyn Fn(&SimulatedNode, &Held),
    ) -> Self {
        Self { node, random, recover, check, held: Held::new(), kills: 0 }
    }

    /// Prepares a claim for each device, and then unprepares them all, both in a random order.
    pub fn hold_together(&mut self, devices: &[String], settings: &Value) {
        let claim = |device| (self.node.claim(device, settings.clone()), device);
        let mut claims = Vec::from_iter(devices.iter().map(String::as_str).map(claim));
        self.random.shuffle(&mut claims);
        claims.iter().for_each(|(uid, device)| self.prepare(uid, device));
        self.random.shuffle(&mut claims);
        claims.iter().for_each(|(uid, _)| self.unprepare(uid));
    }

    fn prepare(&mut self, uid: &str, device: &str) {
        self.held.insert(uid.into(), device.into());
        let outcome = self.node.prepare(uid);
        if self.is_answer(&outcome) {
            return (self.check)(self.node, &self.held);
        }
        // The claim's pod may have been deleted meanwhile.
        if self.random.bool() { self.prepare(uid, device) } else { self.unprepare(uid) }
    }

    fn unprepare(&mut self, uid: &str) {
        let outcome = self.node.unprepare(uid);
        if !self.is_answer(&outcome) {
            return self.unprepare(uid);
        }
        self.held.remove(uid);
        (self.check)(self.node, &self.held);
    }

    /// Recovers if the agent was killed instead.
    fn is_answer(&mut self, outcome: &Outcome) -> bool {
        if *outcome == Outcome::Killed {
            self.kills += 1;
            (self.recover)(self.node);
            return false;
        }
        assert_eq!(*outcome, Outcome::Done);
        true
    }
}
