//! Neuron chips, whose memory the agent has the driver overwrite.

use std::fs::{self, File};

use polydra_sim::neuron::{INF2, Instance, TRN2, dir, serial};
use polydra_sim::sysfs;

use super::*;
use crate::splits::with_hardware;

const EIO: u8 = 5;

/// A node with one chip of this kind.
pub fn with_chip(instance: Instance, config: &str) -> SimulatedNode {
    let instance = Instance { kind: "unlisted", chips: 1, ..instance };
    let mut node =
        with_hardware(SimulatedNode::new(&[], config), |tree| instance.install(tree).unwrap());
    node.start(None);
    node
}

pub fn chip() -> String {
    format!("neuron-{}", serial(0))
}

/// The changes that clear a chip, given the map of all its cores.
pub fn steps(cores: &str, hbms: usize) -> Vec<String> {
    let scrub = |hbm| ["start", "wait"].map(|step| format!("neuron0-scrub-{step} {hbm}"));
    [format!("neuron0-reset {cores}")].into_iter().chain((0..hbms).flat_map(scrub)).collect()
}

#[test]
fn each_holder_gets_every_core_reset_and_every_hbm_scrubbed() {
    for (instance, steps) in [(INF2, steps("3", 2)), (TRN2, steps("ff", 4))] {
        let mut node = with_chip(instance, "");
        let first = node.hold(&chip());
        assert_eq!([node.prepare(&first), node.unprepare(&first)], [Outcome::Done, Outcome::Done]);
        assert_eq!(sysfs::journal(&node.tree), steps);
        node.hold(&chip());
        assert_eq!(sysfs::journal(&node.tree), [&steps[..], &steps].concat());
    }
}

#[test]
fn a_chip_that_is_in_use_or_fails_a_step_gets_no_holder() {
    let mut node = with_chip(INF2, "");
    node.tree.answer_ioctl("dev/neuron0.load", "4096").unwrap();
    let refusal = node.refusal_of(&chip());
    assert!(refusal.contains("process 4242 of the host still has memory on it"), "{refusal}");
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
    node.tree.answer_ioctl("dev/neuron0.load", "0").unwrap();
    for (step, value, cause) in [
        ("reset", "3", "cannot reset its cores"),
        ("scrub-start", "0", "cannot scrub HBM 0"),
        ("scrub-wait", "1", "cannot scrub HBM 1"),
    ] {
        sysfs::refuse(&node.tree, &format!("neuron0-{step}"), value, EIO).unwrap();
        let refusal = node.refusal_of(&chip());
        assert!(refusal.contains(cause), "{refusal}");
    }
    // Discovery has yet to see that the chip has stopped naming its model.
    node.tree.facts(&dir(0), &[("info/architecture/device_name", "")]).unwrap();
    let refusal = node.refusal_of(&chip());
    assert!(refusal.contains("model"), "{refusal}");
}

/// A second scrub could begin after the first claim's pod has started.
#[test]
fn of_two_claims_for_cores_of_a_free_chip_only_the_first_has_it_cleared() {
    let mut node = with_chip(INF2, "settings: {neuron: {resource: neuroncore}}");
    let cores = [0, 1].map(|core| format!("{}--core-{core}of2", chip()));
    let earlier = node.hold(&cores[0]);
    assert_eq!(node.unprepare(&earlier), Outcome::Done);

    let locks = node.plugin_path("hardware-locks");
    let lock = File::open(locks.join(chip())).unwrap();
    lock.lock().unwrap();
    let calls = cores.map(|core| node.begin_prepare(&node.claim(&core, json!({}))));
    // Each has found the chip free by the time that it waits for a lock.
    wait_until("both to wait", || {
        let open = fs::read_dir(node.process().join("fd")).unwrap().flatten();
        let open = Vec::from_iter(open.filter_map(|entry| entry.path().read_link().ok()));
        let mut locks = open.iter().filter(|file| file.starts_with(&locks));
        locks.any(|lock| open.iter().filter(|file| *file == lock).count() == 2)
    });
    drop(lock);
    assert_eq!(calls.map(|call| node.finish(call)), [Outcome::Done, Outcome::Done]);
    assert_eq!(sysfs::journal(&node.tree), [steps("3", 2), steps("3", 2)].concat());
}
