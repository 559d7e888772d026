//! Kills the agent before and after every step of clearing a device. `SEED` chooses the order of
//! the claims, and what the kubelet does next.

use std::cell::Cell;

use polydra_sim::neuron::INF2;
use polydra_sim::sysfs;

use super::neuron::{chip, steps, with_chip};
use super::*;

/// Has `devices` held together in each round, which takes `all` steps. When the first of them has
/// been prepared, the whole run of `steps` must have been taken since the last holder left.
fn kill_at_every_step(node: &mut SimulatedNode, devices: &[String], steps: &[String], all: usize) {
    let (mut random, taken_while_held) = (seeded(), Cell::new(0));
    let was_free = Cell::new(true);
    let check = |node: &SimulatedNode, held: &Held| {
        let journal = sysfs::journal(&node.tree);
        if was_free.replace(held.is_empty()) && !held.is_empty() {
            let since = &journal[taken_while_held.get()..];
            assert!(since.ends_with(steps), "{since:?}");
        }
        taken_while_held.set(journal.len());
        let records = fs::read_dir(node.plugin_path("ledger")).unwrap().flatten();
        let records =
            records.filter(|file| file.path().extension().is_some_and(|end| end == "json"));
        assert_eq!(records.count(), held.len());
        assert!(held.keys().all(|uid| node.spec(uid).is_some()));
    };
    let recover = |node: &mut SimulatedNode| node.start(None);
    for (moment, nth, kills) in kill_points(all) {
        node.kill_at(moment, nth);
        let mut run = CrashRun::new(node, &mut random, &recover, &check);
        run.hold_together(devices, &json!({}));
        assert_eq!(run.kills, kills);
    }
}

#[test]
fn no_chip_is_given_out_half_cleared_after_a_crash_at_any_step() {
    let mut node = with_chip(INF2, "settings: {neuron: {resource: neuroncore}}");
    let cores = [0, 1].map(|core| format!("{}--core-{core}of2", chip()));
    kill_at_every_step(&mut node, &cores, &steps("3", 2), 5);
}

#[test]
fn no_gpu_is_given_out_half_cleared_after_a_crash_at_any_step() {
    let (mut node, _) = with_amd(2);
    node.preloads = true;
    node.start(None);
    let parts = [0, 1].map(|index| format!("{AMD}--dpx-{index}"));
    // The first holder has both partitions cleared, and the second its own once more.
    let steps = [0, 1].map(|index| format!("run_cleaner_shader {index}"));
    kill_at_every_step(&mut node, &parts, &steps, 3);
}
