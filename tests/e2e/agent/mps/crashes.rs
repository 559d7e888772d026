//! Kills the agent before and after every change that it or the supervisor makes to a GPU. `SEED`
//! chooses the shares, and what the kubelet does next.

use std::cell::RefCell;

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

/// Checks that the GPU has one daemon and one server while it is held, and otherwise nothing.
fn check(node: &SimulatedNode, held: &Held) {
    if held.is_empty() {
        await_nothing_left(node);
    } else {
        assert_eq!(state(node), RUNNING);
    }
}

fn recover(node: &mut SimulatedNode, supervisor: &mut Option<Supervisor>, crash: Crash) {
    if !matches!(crash, Crash::Agent) {
        *supervisor = None;
    }
    if matches!(crash, Crash::Reboot) {
        nvidia::reboot(&node.tree).unwrap();
        node.tree.remove(format!("dev/shm/polydra/{GPU}")).unwrap();
    }
    node.start(None);
    supervisor.get_or_insert_with(|| Supervisor::start(node));
}

#[test]
fn no_daemon_or_compute_mode_is_leaked_or_doubled_by_a_crash_at_any_step() {
    let Some(mut node) = equipped(&[h100()]) else { return };
    let (supervisor, mut random) = (RefCell::new(Some(Supervisor::start(&node))), seeded());
    node.start(None);
    for (moment, nth, kills) in kill_points(CHANGES) {
        for crash in [Crash::Agent, Crash::AgentAndSupervisor, Crash::Reboot] {
            let shares = Vec::from_iter(random.choose_multiple(0..3, 2).into_iter().map(replica));
            println!("{crash:?}, with {shares:?}");
            node.kill_at_change_by(supervisor.borrow().as_ref().unwrap().process.id(), moment, nth);
            let recover =
                |node: &mut SimulatedNode| recover(node, &mut supervisor.borrow_mut(), crash);
            let mut run = CrashRun::new(&mut node, &mut random, &recover, &check);
            run.hold_together(&shares, &json!({}));
            assert_eq!(run.kills, kills);
        }
    }
}
