//! Kills the agent before and after every change that it makes to a GPU. `SEED` chooses the parts,
//! and what the kubelet does next.

use std::collections::{BTreeMap, BTreeSet};

use polydra_sim::nvidia::{self, Modes, Moment};
use serde_json::json;

use crate::bench::*;

/// MIG mode on and off, two calls to make and two to destroy each of two parts, a time slice set and undone.
const CHANGES: usize = 12;
const MOMENTS: [Moment; 2] = [Moment::Before, Moment::After];
const LOW_PARTS: [(&str, u32); 4] =
    [("4g.40gb", 0), ("3g.40gb", 0), ("2g.20gb", 2), ("1g.10gb", 1)];
const HIGH_PARTS: [(&str, u32); 4] =
    [("3g.40gb", 4), ("2g.20gb", 4), ("1g.20gb", 6), ("1g.10gb+me", 5)];

struct Run<'a> {
    bench: &'a mut Bench,
    random: &'a mut fastrand::Rng,
    reboots: bool,
    /// By claim, its device.
    held: BTreeMap<String, String>,
    kills: usize,
}

impl Run<'_> {
    fn prepare(&mut self, uid: &str, device: &str) {
        self.held.insert(uid.into(), device.into());
        let outcome = self.bench.prepare(uid);
        if outcome != Outcome::Killed {
            assert_eq!(outcome, Outcome::Done);
            return self.check();
        }
        self.recover();
        // Its pod may have been deleted meanwhile.
        if self.random.bool() { self.prepare(uid, device) } else { self.unprepare(uid) }
    }

    fn unprepare(&mut self, uid: &str) {
        let outcome = self.bench.unprepare(uid);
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
            nvidia::reboot(&self.bench.tree).unwrap();
        }
        self.bench.start(None);
    }

    /// The GPU has what is held, once each, and nothing else.
    fn check(&self) {
        let (modes, has_whole) = (self.bench.modes(), self.held.values().any(|it| it == GPU));
        let parts: BTreeSet<_> = self.held.values().filter(|it| *it != GPU).cloned().collect();
        assert_eq!(self.bench.instances(), parts);
        assert_eq!([modes.mig, modes.pending_mig], [!parts.is_empty(); 2]);
        assert_eq!(modes.time_slice, if has_whole { 3 } else { 0 });
        assert_eq!(self.bench.note().exists(), !self.held.is_empty());
        for (id, instance) in &modes.instances {
            let name = part(&instance.profile, instance.start);
            let (uid, _) = self.held.iter().find(|(_, device)| **device == name).unwrap();
            assert_eq!(self.bench.capabilities(uid), [3 + id * 9, 4 + id * 9].into());
        }
    }
}

fn kill_at_every_step(reboots: bool) {
    let seed = std::env::var("SEED").map_or(6, |seed| seed.parse().unwrap());
    let (mut bench, mut random) =
        (Bench::new(&[h100()], ON_DEMAND), fastrand::Rng::with_seed(seed));
    bench.start(None);
    for (nth, moment) in (1..=CHANGES + 1).flat_map(|nth| MOMENTS.map(|moment| (nth, moment))) {
        let mut claims = [LOW_PARTS, HIGH_PARTS].map(|parts| {
            let (profile, start) = random.choice(parts).unwrap();
            (bench.claim(&part(profile, start), json!({})), part(profile, start))
        });
        println!("SEED={seed}: {moment:?} change {nth} of {claims:?}");
        let whole = bench.claim(GPU, json!({"nvidia": {"timeSlice": "long"}}));
        bench.kill_at(moment, nth);
        let mut run = Run {
            bench: &mut bench,
            random: &mut random,
            reboots,
            held: BTreeMap::new(),
            kills: 0,
        };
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

/// Kills the agent on both sides of each change until the GPU is so, and returns how many there were.
fn limp_until(bench: &mut Bench, is_done: impl Fn(&Bench) -> bool) -> usize {
    let before = nvidia::journal(&bench.tree).len();
    while !is_done(bench) {
        for moment in MOMENTS {
            bench.start(Some((moment, 1)));
            wait_for("the agent to die", || bench.is_killed(), |is_killed| *is_killed);
        }
    }
    nvidia::journal(&bench.tree).len() - before
}

#[test]
fn a_layout_is_made_restored_and_undone_with_no_step_repeated() {
    let mut bench = Bench::new(&[h100()], "partitions: [{layout: [1g.10gb, 3g.40gb]}]");
    let stands =
        |bench: &Bench| bench.instances() == [part("3g.40gb", 4), part("1g.10gb", 3)].into();
    assert_eq!(limp_until(&mut bench, stands), 5);

    bench.start(None);
    let claim = bench.hold(&part("3g.40gb", 4));
    bench.stop();
    nvidia::reboot(&bench.tree).unwrap();
    assert_eq!(limp_until(&mut bench, stands), 5);
    bench.start(None);
    assert_eq!([bench.prepare(&claim), bench.unprepare(&claim)], [Outcome::Done, Outcome::Done]);
    assert!(stands(&bench));

    bench.stop();
    bench.configure("");
    assert_eq!(limp_until(&mut bench, |bench| bench.modes() == Modes::default()), 5);
    bench.start(None);
    wait_for("the note to go", || bench.note().exists(), |exists| !exists);
}
