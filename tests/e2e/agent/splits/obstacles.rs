//! What the agent does when a GPU is held, busy or someone else's, or its driver refuses.

use polydra_sim::{pci, sysfs};

use super::*;

#[test]
fn a_switch_waits_only_for_the_processes_of_its_own_gpu_and_names_them() {
    let two = |tree: &Tree| {
        amd::install_driver(tree, amd::NEW_DRIVER, &[mi300x(), amd::Gpu::mi300x(0x27)], 0).unwrap()
    };
    let mut node = with_hardware(SimulatedNode::new(&[], ON_DEMAND), two);
    node.tree.write(".polydra-sim/opened", "").unwrap();
    open_kfd(&node.tree, 70, 2);
    open_kfd(&node.tree, 71, 3);
    node.start(None);
    let claim = node.claim(&format!("{AMD}--cpx-3"), json!({}));
    let Outcome::Refused(cause) = node.prepare(&claim) else { panic!() };
    assert!(cause.contains("cpx waits for process 70 (gpuagent) to close /dev/kfd"), "{cause}");
    assert_eq!(mode(&node), "spx");

    node.tree.remove("sys/class/kfd/kfd/proc/70").unwrap();
    assert_eq!(node.prepare(&claim), Outcome::Done);
    for other in [AMD.into(), format!("{AMD}--dpx-1"), format!("{AMD}--qpx-3")] {
        assert!(node.refusal_of(&other).contains("overlaps"));
    }

    // A monitor keeps the mode, but neither the claim from ending nor the GPU for good.
    open_kfd(&node.tree, 72, 3);
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    let whole = node.claim(AMD, json!({}));
    let Outcome::Refused(cause) = node.prepare(&whole) else { panic!() };
    assert!(cause.contains("spx waits for process 72"), "{cause}");
    node.tree.remove("sys/class/kfd/kfd/proc/72").unwrap();
    assert_eq!((node.prepare(&whole), mode(&node)), (Outcome::Done, "spx".into()));
    assert_eq!(std::fs::read_to_string(node.tree.path(".polydra-sim/opened")).unwrap(), "");
}

#[test]
fn a_layout_waits_for_its_holder_and_on_an_old_driver_for_every_process() {
    let two = |tree: &Tree| amd::install(tree, &[mi300x(), amd::Gpu::mi300x(0x27)], 0).unwrap();
    let (mut node, api) = reporting("", two);
    restart(&mut node, "");
    let claim = node.hold(AMD);
    open_kfd(&node.tree, 71, 3);
    restart(&mut node, "partitions: [{devices: {id: e3aa140f9a5f9e05}, layout: [cpx]}]");
    await_problem(&api, &format!("its new layout waits for the end of claim default/{claim}"));
    assert_eq!(node.unprepare(&claim), Outcome::Done);
    await_problem(&api, "process 71 (gpuagent) to close /dev/kfd, since this driver switches no");
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
}

#[test]
fn a_mode_that_an_old_driver_refuses_leaves_the_gpu_serving_as_it_did() {
    let split = |tree: &Tree| amd::install(tree, &[amd::Gpu { partitions: 8, ..mi300x() }], 0);
    let (mut node, api) = reporting("", |tree| split(tree).unwrap());
    restart(&mut node, &layout("dpx"));
    await_problem(
        &api,
        "its layout is not applied: the driver refuses dpx in the memory mode nps4",
    );
    await_published(&api, &parts(AMD, "cpx", 8));
    assert_eq!((mode(&node), has_entry(&node, AMD)), ("cpx".into(), false));
    node.hold(&format!("{AMD}--cpx-7"));
}

#[test]
fn functions_wait_for_a_virtual_machine_and_return_if_the_new_count_is_refused() {
    let (mut node, api) = reporting("", install_intel);
    restart(&mut node, &layout("vf, vf"));
    await_published(&api, &parts(INTEL, "vf", 2));
    let second = pci::Function { function: 2, driver: "vfio-pci", ..b60().function };
    second.add(&node.tree).unwrap();
    restart(&mut node, &layout("vf, vf, vf"));
    await_problem(&api, "waits for vfio-pci to let go of 0000:14:00.2");
    assert_eq!(vf_count(&node), 2);

    node.stop();
    pci::Function { driver: "xe", ..second }.add(&node.tree).unwrap();
    sysfs::refuse(&node.tree, "sriov_numvfs", "3", ENOMEM).unwrap();
    restart(&mut node, &layout("vf, vf, vf"));
    await_problem(&api, "its layout is not applied: the driver refuses 3 virtual functions");
    await_published(&api, &parts(INTEL, "vf", 2));
    node.hold(&format!("{INTEL}--vf-1"));
    assert_eq!(vf_count(&node), 2);
}

#[test]
fn functions_that_someone_else_enables_after_a_reboot_are_left_alone() {
    let mut node = with_hardware(SimulatedNode::new(&[], &layout("vf, vf")), install_intel);
    node.start(None);
    wait_until("the functions and their limits", || sysfs::journal(&node.tree).len() == 5);
    node.stop();
    b60().reboot(&node.tree).unwrap();
    b60().add_vfs(&node.tree, 1).unwrap();
    node.configure("");
    node.start(None);
    wait_until("the entry to go", || !has_entry(&node, INTEL));
    node.hold(&format!("{INTEL}--vf-1"));
    assert_eq!((vf_count(&node), sysfs::journal(&node.tree).len()), (2, 5));
}
