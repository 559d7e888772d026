//! Kills the agent before and after every step of a loan, and reboots the host under one. `SEED`
//! chooses what the kubelet does next.

use polydra_sim::nvidia::Moment;

use super::*;

/// Each of the two functions takes three writes to go to VFIO, and three to come back.
const STEPS: usize = 12;

#[test]
fn a_crash_at_any_step_leaves_the_gpu_with_its_holder_or_with_its_driver() {
    let ((mut node, _api), mut random) = (with_iommu(EVERY_DEVICE), seeded());
    node.start(None);
    for (moment, nth, expected) in kill_points(STEPS) {
        node.kill_at(moment, nth);
        let (claim, mut kills) = (passing_claim(&node, GPU), 0);
        let mut is_killed = |node: &mut SimulatedNode, outcome| {
            if outcome != Outcome::Killed {
                assert_eq!(outcome, Outcome::Done);
                return false;
            }
            kills += 1;
            node.start(None);
            true
        };
        let outcome = node.prepare(&claim);
        // The claim's pod may have been deleted while the agent was down.
        if !is_killed(&mut node, outcome) || random.bool() {
            assert_eq!(node.prepare(&claim), Outcome::Done);
            assert_eq!(drivers(&node), ["vfio-pci", "vfio-pci"]);
            assert_eq!(node.nodes_of(&claim, "/"), ["/dev/vfio/7", "/dev/vfio/vfio"]);
        }
        let outcome = node.unprepare(&claim);
        if is_killed(&mut node, outcome) {
            assert_eq!(node.unprepare(&claim), Outcome::Done);
        }
        assert_eq!(kills, expected);
        assert_given_back(&node);
        assert!(!node.record(&claim).exists() && node.spec(&claim).is_none());
    }
}

#[test]
fn a_gpu_whose_holder_was_released_by_hand_is_given_back_unasked() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    node.start(Some((Moment::After, 5)));
    let claim = passing_claim(&node, GPU);
    assert_eq!(node.prepare(&claim), Outcome::Killed);
    assert_eq!(drivers(&node), ["", "vfio-pci"]);
    fs::remove_file(node.record(&claim)).unwrap();
    node.start(None);
    wait_until("the loan to end", || !has_loan(&node));
    assert_given_back(&node);
}

#[test]
fn a_lost_record_does_not_take_the_gpu_from_its_virtual_machine() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    node.start(None);
    let claim = pass(&mut node, GPU).unwrap();
    let writes = sysfs::journal(&node.tree);
    node.stop();
    fs::write(node.record(&claim), "damaged").unwrap();
    node.claims.fail_reads(&claim, true);
    node.start(None);
    node.register();
    node.hold(SECOND_GPU);
    assert!(node.refusal_of(GPU).contains("virtual machine"));
    node.claims.fail_reads(&claim, false);
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(sysfs::journal(&node.tree), writes);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_given_back(&node);
}

/// Every function is on its own driver after a boot, and the CDI specs are gone.
fn reboot(node: &mut SimulatedNode) {
    node.stop();
    node.tree = Tree::create(node.tree.root()).unwrap();
    let gpus = [h100(), Gpu::h100(SECOND_BUS, 1)];
    let (layout, version) = (polydra_sim::nvidia::Layout::Host, polydra_sim::nvidia::VERSION);
    polydra_sim::nvidia::install(&node.tree, &gpus, layout, version).unwrap();
    add_audio(&node.tree, "snd_hda_intel");
    iommu::add_group(&node.tree, 17, &[ADDRESS, AUDIO]).unwrap();
    fs::remove_dir_all(node.path("cdi")).unwrap();
}

#[test]
fn after_a_reboot_a_holder_has_its_gpu_again_even_if_the_rule_has_gone() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    node.start(None);
    let claim = pass(&mut node, GPU).unwrap();
    reboot(&mut node);
    node.restart_with("");
    node.register();
    wait_until("its spec", || node.spec(&claim).is_some());
    assert_eq!(node.nodes_of(&claim, "/"), ["/dev/vfio/17", "/dev/vfio/vfio"]);
    assert_eq!(drivers(&node), ["vfio-pci", "vfio-pci"]);

    reboot(&mut node);
    fs::remove_file(node.record(&claim)).unwrap();
    node.start(None);
    wait_until("the old loan to go", || !has_loan(&node));
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
}
