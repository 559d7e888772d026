//! Each family's own way to reset a device, and the neighbours that it reaches.

use polydra_sim::neuron::{INF2, Instance, dir, serial};
use polydra_sim::{Tree, amd, gaudi, iommu, sysfs};

use super::*;
use crate::splits::{AMD, INTEL, install_intel, with_hardware};

fn with(install: impl FnOnce(&Tree)) -> Fixture {
    let api = ApiServer::new();
    Fixture::start(with_hardware(SimulatedNode::in_cluster(&api, &[], ""), install), api)
}

/// Two linked GPUs that can only be reset together, and one that is apart.
fn linked_v100s() -> [Gpu; 3] {
    let v100 = |bus, minor, bridged_to| Gpu {
        capability: "7.0",
        bridged_to,
        ..Gpu::a100(bus, minor, None)
    };
    [v100(BUS, 0, SECOND_BUS), v100(SECOND_BUS, 1, BUS), Gpu::l4(0x3a, 2)]
}

#[test]
fn a_gpu_is_not_reset_while_a_virtual_machine_has_one_that_may_be_linked_to_it() {
    let (api, gpus) = (ApiServer::new(), [0x05, 0x25].map(amd::Gpu::mi300x));
    let node = SimulatedNode::in_cluster(&api, &[], "passthrough: [{}]");
    let mut node = with_hardware(node, |tree| amd::install(tree, &gpus, 0).unwrap());
    node.preloads = true;
    iommu::add_group(&node.tree, 8, &["0000:25:00.0"]).unwrap();
    let (mut fixture, peer) = (Fixture::start(node, api), "amd-0000-25-00-0");
    fixture.node.hold_through_class(peer, json!({"passthrough": true})).unwrap();
    wait_until("its loan", || fixture.status(peer)["attributes"].to_string().contains("vfio"));
    let answer = fixture.request(AMD);
    assert!(answer.starts_with(&format!("Refused its reset would reach {peer}")), "{answer}");
}

#[test]
fn a_neighbour_that_the_reset_has_lost_becomes_a_condition() {
    let gpus = linked_v100s();
    let fixture = Fixture::of_gpus(&gpus, "", &["--reset-timeout=5"]);
    fixture.set_faults("simReset hang");
    fixture.ask(GPU, "both");
    fixture.await_stage("resetting");
    fixture.unplug(SECOND_BUS);
    fixture.set_faults("");
    fixture.await_repair(GPU, "reboot", &format!("{SECOND_GPU} has not reappeared"));
}

#[test]
fn linked_gpus_from_before_ampere_are_reset_together_and_only_when_all_are_free() {
    let mut fixture = Fixture::of_gpus(&linked_v100s(), "", &[]);
    let peer = fixture.node.hold(SECOND_GPU);
    fixture.node.hold("nvidia-0000-3a-00-0");
    fixture.fail(BUS);
    fixture.await_repair(GPU, "reset", &format!("would reach {SECOND_GPU}, which is held"));
    fixture.set_faults("simReset hang");
    assert_eq!(fixture.node.unprepare(&peer), Outcome::Done);
    fixture.await_stage("resetting");
    assert!(fixture.node.refusal_of(SECOND_GPU).contains(SECOND_GPU));
    fixture.set_faults("");
    fixture.await_mended(2);
    assert_eq!(fixture.resets(), ["18", "2a"]);
    fixture.await_health(SECOND_GPU, "Healthy");
}

#[test]
fn the_persistence_daemon_lets_go_for_the_reset_and_the_mode_is_restored() {
    // The daemon's command runs with the host as `/`, and the reset does not.
    const SMI: &str = r#"#include <string.h>
#include <unistd.h>
int main(int count, char **words) {
    return count == 5 && !strcmp(words[3], "-pm") ? !!unlink("/proc/77/fd/3") : count != 4;
}"#;
    let fixture = Fixture::two_gpus();
    let tree = &fixture.node.tree;
    tree.remove("usr/bin/nvidia-smi").unwrap();
    install_program(tree, "usr/bin/nvidia-smi", SMI);
    open_in_process(tree, 77, "nvidia-persistenced", "dev/nvidia0");
    assert_eq!(fixture.request(GPU), "Succeeded");
    assert!(tree.path("proc/77/fd/3").symlink_metadata().is_err());
    assert!(tree.path(".polydra-sim/nvml-persistent-0").exists());
}

#[test]
fn an_amd_gpu_is_reset_on_request_if_its_whole_hive_is_free() {
    const PEER: &str = "amd-0000-25-00-0";
    const FILE: &str = "sys/kernel/debug/dri/1/amdgpu_gpu_recover";
    let gpus = [0x05, 0x25].map(amd::Gpu::mi300x);
    let mut fixture = with(|tree| amd::install(tree, &gpus, 0).unwrap());
    let peer = fixture.node.hold(PEER);
    assert!(fixture.request(AMD).starts_with(&format!("Refused its reset would reach {PEER}")));
    assert_eq!(fixture.node.unprepare(&peer), Outcome::Done);
    assert_eq!(fixture.request(AMD), format!("Failed the host has no /{FILE}; mount debugfs"));
    for (result, answer) in
        [("0\n", "Succeeded"), ("-22\n", "Failed amdgpu_gpu_recover gave \"-22\"")]
    {
        fixture.node.tree.write(FILE, result).unwrap();
        assert_eq!(fixture.request(AMD), answer);
    }
}

#[test]
fn a_gaudi_card_that_asks_for_a_reset_gets_a_hard_one() {
    let fixture = with(|tree| gaudi::install(tree, false).unwrap());
    fixture.node.tree.facts(&pci::dir(0x19), &[("status", "Needs reset")]).unwrap();
    let has_recovered = |all: &Vec<String>| all.contains(&"DeviceRecovered".into());
    let events = wait_for("its return", || fixture.events("Node"), has_recovered);
    assert!(events.contains(&"DeviceReset".into()), "{events:?}");
    assert_eq!(sysfs::journal(&fixture.node.tree), ["hard_reset 1"]);
}

#[test]
fn a_neuron_chip_is_reset_after_a_failed_reset_and_a_skipped_one_is_no_success() {
    let fixture =
        with(|tree| Instance { kind: "unlisted", chips: 1, ..INF2 }.install(tree).unwrap());
    let (tree, chip) = (&fixture.node.tree, format!("neuron-{}", serial(0)));
    let file =
        ["reset", "ctrl/reset"].into_iter().find(|name| tree.path(dir(0)).join(name).exists());
    tree.facts(&dir(0), &[(file.unwrap(), "2")]).unwrap();
    let has_recovered = |all: &Vec<String>| all.contains(&"DeviceRecovered".into());
    wait_for("its return", || fixture.events("Node"), has_recovered);
    assert_eq!(sysfs::journal(tree), ["reset 1"]);
    // The simulated chip is ready at once, so on a ready chip a write changes nothing.
    assert!(fixture.request(&chip).starts_with("Failed its driver skipped the reset"));
}

#[test]
fn a_family_without_a_reset_says_so() {
    let fixture = with(install_intel);
    assert_eq!(fixture.request(INTEL), "Refused Polydra cannot reset intel-gpu devices");
}
