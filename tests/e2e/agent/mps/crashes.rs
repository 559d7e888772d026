//! Kills the agent before and after every change that it or the supervisor makes to a GPU. `SEED`
//! chooses the shares, and what the kubelet does next.

use std::collections::BTreeSet;

use polydra_sim::nvidia::Moment;

use super::*;

/// How many changes a round makes: the supervisor's as the daemon starts and stops, and the agent's
/// once it has stopped. The agent writes or removes a file between any two of them.
const CHANGES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Crash {
    Agent,
    AgentAndSupervisor,
    Reboot,
}

struct Run {
    /// This comes first, so that it ends before the node's files go.
    supervisor: Option<Supervisor>,
    node: SimulatedNode,
    random: fastrand::Rng,
    crash: Crash,
    held: BTreeSet<String>,
    kills: usize,
}

impl Run {
    fn prepare(&mut self, uid: &str) {
        self.held.insert(uid.into());
        let outcome = self.node.prepare(uid);
        if outcome != Outcome::Killed {
            assert_eq!(outcome, Outcome::Done);
            return self.check();
        }
        self.recover();
        // The claim's pod may have been deleted meanwhile.
        if self.random.bool() { self.prepare(uid) } else { self.unprepare(uid) }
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
        if !matches!(self.crash, Crash::Agent) {
            self.supervisor = None;
        }
        if matches!(self.crash, Crash::Reboot) {
            nvidia::reboot(&self.node.tree).unwrap();
            self.node.tree.remove(format!("dev/shm/polydra/{GPU}")).unwrap();
        }
        self.node.start(None);
        self.supervisor.get_or_insert_with(|| Supervisor::start(&self.node));
    }

    /// Checks that the GPU has one daemon and one server while it is held, and otherwise nothing.
    fn check(&self) {
        if self.held.is_empty() {
            await_nothing_left(&self.node);
        } else {
            assert_eq!(state(&self.node), RUNNING);
        }
    }
}

#[test]
fn no_daemon_or_compute_mode_is_leaked_or_doubled_by_a_crash_at_any_step() {
    let seed = std::env::var("SEED").map_or(6, |seed| seed.parse().unwrap());
    let Some(mut node) = equipped(&[h100()]) else { return };
    let (supervisor, random) = (Some(Supervisor::start(&node)), fastrand::Rng::with_seed(seed));
    node.start(None);
    let (crash, held) = (Crash::Agent, BTreeSet::new());
    let mut run = Run { supervisor, node, random, crash, held, kills: 0 };
    for (nth, moment) in
        (1..=CHANGES + 1).flat_map(|nth| [(nth, Moment::Before), (nth, Moment::After)])
    {
        for crash in [Crash::Agent, Crash::AgentAndSupervisor, Crash::Reboot] {
            let indices = run.random.choose_multiple(0..3, 2);
            println!("SEED={seed}: {crash:?} {moment:?} change {nth}, with shares {indices:?}");
            let claim = |index: &usize| run.node.claim(&replica(*index), json!({}));
            let mut claims = Vec::from_iter(indices.iter().map(claim));
            run.node.kill_at_change_by(run.supervisor.as_ref().unwrap().process.id(), moment, nth);
            (run.crash, run.kills) = (crash, 0);
            claims.iter().for_each(|uid| run.prepare(uid));
            run.random.shuffle(&mut claims);
            claims.iter().for_each(|uid| run.unprepare(uid));
            // The last rounds show that there is no further step.
            assert_eq!(run.kills, usize::from(nth <= CHANGES));
        }
    }
}
