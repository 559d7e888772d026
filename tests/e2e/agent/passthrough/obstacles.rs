//! What keeps a device from going to VFIO, or from coming back.

use std::time::{Duration, Instant};

use super::*;

const EINVAL: u8 = 22;

#[test]
fn a_gpu_that_cannot_be_isolated_is_not_offered_and_still_serves_containers() {
    let add_nic = |tree: &Tree| {
        Function::at(BUS + 1, (0x15b3, 0x1021), 0x020700, "mlx5_core").add(tree).unwrap();
        iommu::add_group(tree, 7, &[ADDRESS, "0000:19:00.0"]).unwrap();
    };
    let unsafe_mode = |tree: &Tree| {
        iommu::add_group(tree, 7, &[ADDRESS]).unwrap();
        tree.facts("sys/kernel/iommu_groups/7", &[("name", "vfio-noiommu")]).unwrap();
    };
    let alone = |tree: &Tree| iommu::add_group(tree, 7, &[ADDRESS]).unwrap();
    let with_functions = |tree: &Tree| {
        alone(tree);
        tree.facts(&pci::dir(BUS), &[("sriov_numvfs", "2")]).unwrap();
    };
    type Change<'a> = &'a dyn Fn(&Tree);
    let cases: [(Change, &str, &str); 6] = [
        (&|_| (), "", "it is behind no IOMMU"),
        (&unsafe_mode, "", "it is behind no IOMMU"),
        (&add_nic, "", "it shares its IOMMU group with 0000:19:00.0"),
        (&with_functions, "", "it has SR-IOV virtual functions"),
        (&alone, ON_DEMAND, "it is split into partitions"),
        (&alone, "sharing: [{by: shares, shares: 2}]", "it is shared"),
    ];
    for (change, config, cause) in cases {
        let api = ApiServer::new();
        let config = format!("{EVERY_DEVICE}\n{config}");
        let mut node = SimulatedNode::in_cluster(&api, &[h100()], &config);
        node.preloads = true;
        change(&node.tree);
        node.start(None);
        node.register();
        let expected = format!("not offered for passthrough: {cause}");
        wait_for(cause, || status(&api)["problems"].to_string(), |all| all.contains(&expected));
        assert!(pass(&mut node, GPU).unwrap_err().contains("not offered for passthrough"));
        assert_eq!(sysfs::journal(&node.tree), [""; 0]);
        node.hold(GPU);
    }
}

#[test]
fn a_process_that_has_the_gpu_or_its_group_open_is_named_and_nothing_changes() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    open_in_process(&node.tree, 77, "nv-hostengine", "dev/nvidia0");
    node.start(None);
    let claim = passing_claim(&node, GPU);
    let Outcome::Refused(cause) = node.prepare(&claim) else { panic!() };
    assert!(cause.contains("process 77 (nv-hostengine) has it open"), "{cause}");
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
    assert_given_back(&node);

    node.tree.remove("proc/77").unwrap();
    assert_eq!(node.prepare(&claim), Outcome::Done);
    open_in_process(&node.tree, 78, "qemu-kvm", "dev/vfio/7");
    let Outcome::Refused(cause) = node.unprepare(&claim) else { panic!() };
    assert!(cause.contains("process 78 (qemu-kvm) has it open"), "{cause}");
    assert_eq!(drivers(&node), ["vfio-pci", "vfio-pci"]);
    node.tree.remove("proc/78").unwrap();
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_given_back(&node);
}

#[test]
fn a_bind_that_fails_is_undone_and_not_tried_again_unasked() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    sysfs::refuse(&node.tree, "unbind", ADDRESS, EINVAL).unwrap();
    node.start(None);
    node.register();
    let claim = passing_claim(&node, GPU);
    let Outcome::Refused(cause) = node.prepare(&claim) else { panic!() };
    assert!(cause.contains("cannot unbind 0000:18:00.0 from nvidia: Invalid argument"), "{cause}");
    // Another GPU's loan changes the inventory twice, and each change starts a repair.
    let other = pass(&mut node, SECOND_GPU).unwrap();
    assert_eq!(node.unprepare(&other), Outcome::Done);
    wait_until("the loan to end", || !has_loan(&node));
    assert_given_back(&node);
    let unbinds =
        sysfs::journal(&node.tree).into_iter().filter(|line| *line == format!("unbind {AUDIO}"));
    assert_eq!(unbinds.count(), 2);
}

#[test]
fn a_hung_unbind_costs_only_its_own_gpu_and_survives_the_agent() {
    let (mut node, api) = with_iommu(EVERY_DEVICE);
    let kernel = iommu::hold_open(&node.tree, ADDRESS).unwrap();
    node.start(None);
    node.register();
    let claim = passing_claim(&node, GPU);
    let Outcome::Refused(cause) = node.prepare(&claim) else { panic!() };
    assert!(cause.contains("from nvidia: the kernel has not answered"), "{cause}");

    let start = Instant::now();
    node.start(None);
    node.register();
    let other = pass(&mut node, SECOND_GPU).unwrap();
    assert_eq!(node.unprepare(&other), Outcome::Done);
    node.hold(SECOND_GPU);
    assert!(start.elapsed() < Duration::from_secs(15), "{:?}", start.elapsed());
    await_attribute(&api, GPU, "partition", &json!({"string": "vfio"}));

    drop(kernel);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_given_back(&node);
}
