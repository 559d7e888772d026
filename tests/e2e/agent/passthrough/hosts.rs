//! Hosts that differ in how their devices come to VFIO.

use polydra_sim::{amd, intel};

use super::*;
use crate::splits::{AMD, INTEL, with_hardware};

/// Makes the daemon close the GPU. It finds the daemon only under the host's own `/`.
const SMI: &str = r#"#include <string.h>
#include <unistd.h>
int main(int count, char **words) {
    if (count != 5 || strcmp(words[2], "0000:18:00.0")) return 2;
    if (strcmp(words[3], "-pm") || strcmp(words[4], "0")) return 2;
    return !!unlink("/proc/77/fd/3");
}"#;

/// Registers the one driver that it knows.
const MODPROBE: &str = r#"#include <stdio.h>
#include <string.h>
int main(int count, char **words) {
    if (count != 2 || strcmp(words[1], "nvgrace_gpu_vfio_pci"))
        return fputs("no such module", stderr), 1;
    return !!rename("/unloaded", "/sys/bus/pci/drivers/nvgrace_gpu_vfio_pci");
}"#;

#[test]
fn the_persistence_daemon_lets_go_of_that_gpu_and_its_mode_is_restored() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    node.tree.remove("usr/bin/nvidia-smi").unwrap();
    install_program(&node.tree, "usr/bin/nvidia-smi", SMI);
    open_in_process(&node.tree, 77, "nvidia-persistenced", "dev/nvidia0");
    node.start(None);
    let claim = pass(&mut node, GPU).unwrap();
    assert!(node.tree.path("proc/77/fd/3").symlink_metadata().is_err());
    let is_persistent =
        |node: &SimulatedNode| node.tree.path(".polydra-sim/nvml-persistent-0").exists();
    assert!(!is_persistent(&node));
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert!(is_persistent(&node));
    assert_given_back(&node);
}

#[test]
fn the_variant_driver_that_the_kernel_lists_for_a_gpu_is_loaded_and_used() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    let aliases = "alias vfio_pci:v*d*sv*sd*bc*sc*i* vfio_pci\n\
                   alias vfio_pci:v000010DEd00002330sv*sd*bc*sc*i* nvgrace_gpu_vfio_pci\n";
    node.tree.write("lib/modules/6.8.0-51-generic/modules.alias", aliases).unwrap();
    node.tree.facts("unloaded", &[("bind", ""), ("unbind", "")]).unwrap();
    node.start(None);
    let claim = passing_claim(&node, GPU);
    let Outcome::Refused(cause) = node.prepare(&claim) else { panic!() };
    assert!(cause.contains("modprobe"), "{cause}");
    assert_given_back(&node);

    install_program(&node.tree, "sbin/modprobe", MODPROBE);
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(drivers(&node), ["nvgrace_gpu_vfio_pci", "vfio-pci"]);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_given_back(&node);
}

/// A host with no NVIDIA driver, whose admin has bound its GPU to VFIO.
fn bound_by_admin(config: &str, audio_driver: &'static str) -> (SimulatedNode, ApiServer) {
    let api = ApiServer::new();
    let node = with_hardware(SimulatedNode::in_cluster(&api, &[], config), |tree| {
        Function::at(BUS, (0x10de, 0x2330), 0x030200, "vfio-pci").add(tree).unwrap();
        add_audio(tree, audio_driver);
        iommu::add_group(tree, 7, &[ADDRESS, AUDIO]).unwrap();
    });
    (node, api)
}

#[test]
fn a_gpu_that_an_admin_has_bound_is_offered_as_it_stands_once_a_rule_names_it() {
    let (mut node, api) = bound_by_admin("", "vfio-pci");
    node.start(None);
    let early = passing_claim(&node, GPU);
    assert!(matches!(node.prepare(&early), Outcome::Refused(_)));
    assert_eq!(node.unprepare(&early), Outcome::Done);

    node.restart_with("passthrough: [{devices: {model: h100}}]");
    node.register();
    let attributes = await_attribute(&api, GPU, "passthrough", &json!({"bool": true}));
    assert_eq!(attributes["partition"]["string"], "vfio");
    assert_eq!(attributes["memoryGiB"]["int"], 80);
    assert!(node.refusal_of(GPU).contains("only a class for passthrough"));
    let claim = pass(&mut node, GPU).unwrap();
    assert_eq!(node.nodes_of(&claim, "/"), ["/dev/vfio/7", "/dev/vfio/vfio"]);
    assert!(pass(&mut node, GPU).unwrap_err().contains("still held"));

    // Its holder must be able to start again after the rule has gone.
    node.restart_with("");
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
}

#[test]
fn a_bound_gpu_is_not_offered_if_its_card_is_half_bound_or_it_cannot_be_reset() {
    for (audio_driver, cause) in
        [("snd_hda_intel", "is still bound to another"), ("vfio-pci", "cannot reset it")]
    {
        let (mut node, _api) = bound_by_admin(EVERY_DEVICE, audio_driver);
        node.tree.remove(format!("{}/reset", pci::dir(BUS))).unwrap();
        node.start(None);
        let refusal = pass(&mut node, GPU).unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn the_devices_of_other_families_are_lent_in_the_same_way() {
    let api = ApiServer::new();
    let mut node = with_hardware(SimulatedNode::in_cluster(&api, &[], EVERY_DEVICE), |tree| {
        amd::install(tree, &[amd::Gpu::mi300x(5)], 0).unwrap();
        intel::Gpu::b60(0x14).add(tree, 9).unwrap();
    });
    let devices = [(AMD, "0000:05:00.0", "amdgpu"), (INTEL, "0000:14:00.0", "xe")];
    for (group, (_, address, _)) in (1..).zip(devices) {
        iommu::add_group(&node.tree, group, &[address]).unwrap();
    }
    node.start(None);
    for (device, address, driver) in devices {
        let claim = pass(&mut node, device).unwrap();
        assert_eq!(iommu::driver_of(&node.tree, address).unwrap(), "vfio-pci");
        node.start(None);
        assert_eq!(node.prepare(&claim), Outcome::Done);
        assert_eq!(node.unprepare(&claim), Outcome::Done);
        assert_eq!(iommu::driver_of(&node.tree, address).unwrap(), driver);
        node.hold(device);
    }
}
