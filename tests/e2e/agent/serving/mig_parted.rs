//! A node that keeps the file and the labels of NVIDIA's MIG manager.

use polydra_sim::nvidia::{self, Gpu, Modes};

use super::*;
use crate::node::{part, wait_until};

const LABEL: &str = "nvidia.com/mig.config";
const STATE: &str = "nvidia.com/mig.config.state";
const MANAGER: &str = "nvidia.com/gpu.deploy.mig-manager";
const FILE: &str = "settings:
  nvidia:
    migPartedConfig:
      version: v1
      mig-configs:
        whole: [{devices: all, mig-enabled: false}]
        halves: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 2}}]
        thirds: [{devices: all, mig-enabled: true, mig-devices: {3g.40gb: 3}}]";

impl Rig {
    fn choosing(gpu: Gpu, entry: &str, state: &str) -> Self {
        let mut rig = Self::new(&[gpu]);
        rig.node.configure(FILE);
        rig.cluster.label(LABEL, entry.into());
        rig.cluster.label(STATE, state.into());
        rig.node.start(None);
        rig
    }

    #[track_caller]
    fn await_state(&self, state: &str) {
        let read = || self.cluster.node()["metadata"]["labels"][STATE].clone();
        wait_for(state, read, |seen| seen == state);
    }

    #[track_caller]
    fn choose(&self, entry: &str, state: &str) {
        self.cluster.label(LABEL, entry.into());
        self.await_state(state);
    }
}

#[test]
fn the_label_chooses_the_layout_and_a_bad_one_changes_nothing() {
    let rig = Rig::choosing(h100(), "halves", "failed");
    let halves = [part("3g.40gb", 0), part("3g.40gb", 4)].into();
    rig.await_state("success");
    assert_eq!(rig.node.instances(), halves);

    let changes = nvidia::journal(&rig.node.tree);
    for (entry, problem) in [("typo", "the entries are halves, thirds, whole"), ("thirds", "fit")] {
        rig.choose(entry, "failed");
        rig.await_problem(problem);
        assert!(!rig.cluster.status()["problems"].to_string().contains("new layout waits"));
        rig.choose("halves", "success");
    }
    assert_eq!(nvidia::journal(&rig.node.tree), changes);

    rig.choose("typo", "failed");
    rig.choose("whole", "success");
    assert_eq!(rig.node.modes(), Modes::default());
}

#[test]
fn the_managers_instances_are_not_made_again() {
    let instances = vec![("3g.40gb", 1, 0, 40448), ("3g.40gb", 2, 0, 40448)];
    let rig = Rig::choosing(Gpu { mig: Some(instances), ..h100() }, "halves", "pending");
    rig.await_state("success");
    assert_eq!((rig.node.instances().len(), nvidia::journal(&rig.node.tree).len()), (2, 0));
}

#[test]
fn a_layout_is_not_restored_against_a_manager_that_has_come_back() {
    let mut rig = Rig::choosing(h100(), "halves", "pending");
    rig.await_state("success");
    rig.node.stop();
    rig.cluster.label(MANAGER, "true".into());
    rig.cluster.label(STATE, "rebooting".into());
    nvidia::reboot(&rig.node.tree).unwrap();
    let changes = nvidia::journal(&rig.node.tree);
    rig.node.start(None);
    wait_until("the journal to go", || !rig.node.journal().exists());
    assert_eq!(nvidia::journal(&rig.node.tree), changes);
    assert_eq!(rig.cluster.node()["metadata"]["labels"][STATE], "rebooting");
}
