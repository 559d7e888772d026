//! Which families' devices can be shared, and what holds a container to its share.

use polydra_model::{Cgroup, HeldShares, Labels, Limit, Limits, MemoryUse, Share, Unit};

use crate::served::{Served, pairs};
use crate::*;

#[test]
fn hardware_that_admits_one_process_is_served_unshared_with_the_reason() {
    for (profile, reason) in [
        ("gaudi3x8", "a Gaudi card admits one process"),
        ("tpu-v6e", "a TPU chip admits one process"),
        ("inf2x12", "to offer single cores, use partitions with onDemand: true"),
    ] {
        let (_dir, tree) = simulate(profile);
        let found = Found::configured(&tree, "sharing: [{by: shares, shares: 4}]");
        found.assert_problem(reason);
        assert_eq!(found.devices(), Found::on(&tree).devices());
    }
}

#[test]
fn gpus_and_npus_can_be_shared() {
    for profile in ["mi300x-cpx", "intel-arc", "jetson", "edge"] {
        let found = Found::configured(&simulate(profile).1, "sharing: [{by: shares, shares: 4}]");
        found.assert_no_problems();
        assert_eq!(found.column("shared"), vec![Value::Bool(true); found.devices().len().max(1)]);
    }
}

#[test]
fn frameworks_are_told_a_fraction_that_is_never_more_than_the_share() {
    for (profile, family) in [("mi300x-x8", "amd"), ("jetson", "jetson")] {
        let served = Served::on(&simulate(profile).1, family);
        let env = |amount| {
            let share = Share::new(Unit::Shares, amount, 3);
            served.family.sharing().unwrap().share_env(&served.found.devices[0], &share)
        };
        let limits = "XLA_PYTHON_CLIENT_MEM_FRACTION=0.6666 XLA_PYTHON_CLIENT_PREALLOCATE=false \
                      TF_FORCE_GPU_ALLOW_GROWTH=true";
        assert_eq!((env(2), env(3)), (pairs(limits), Labels::new()));
    }
}

const QUARTERS: &str = "sharing: [{by: shares, shares: 4}]";

fn add_dmem(tree: &Tree, capacity: &str) {
    tree.write("sys/fs/cgroup/cgroup.controllers", "cpu memory dmem\n").unwrap();
    tree.write("sys/fs/cgroup/dmem.capacity", capacity).unwrap();
}

fn enforced(found: &Found) -> Vec<&str> {
    let is_enforced = |device: &&Value| device["attributes"]["enforced"] == "memory";
    let devices = found.devices().iter().filter(is_enforced);
    devices.map(|device| device["name"].as_str().unwrap()).collect()
}

#[test]
fn memory_is_limited_by_default_on_just_the_gpus_that_dmem_lists_whole() {
    for (profile, capacity, expected) in [
        ("mi300x-x8", "drm/0000:27:00.0/vram 206141652992", &["amd-0000-27-00-0"][..]),
        ("mi300x-cpx", "drm/0000:27:00.0/vram 206141652992", &[]),
        ("intel-arc", "drm/0000:14:00.0/vram0 25769803776", &["intel-gpu-0000-14-00-0"]),
        ("intel-arc", "drm/0000:14:00.0/stolen 1024", &[]),
    ] {
        let (_dir, tree) = simulate(profile);
        add_dmem(&tree, capacity);
        assert_eq!(enforced(&Found::configured(&tree, QUARTERS)), expected, "{profile}");
        assert_eq!(enforced(&Found::on(&tree)), [""; 0]);
        let off = "sharing: [{by: shares, shares: 4, limitMemory: false}]";
        assert_eq!(enforced(&Found::configured(&tree, off)), [""; 0]);
        for (options, expected) in [("rw,nsdelegate", expected), ("rw,relatime", &[])] {
            let mount = format!("cgroup2 /sys/fs/cgroup cgroup2 {options} 0 0\n");
            tree.write("proc/1/mounts", mount).unwrap();
            assert_eq!(enforced(&Found::configured(&tree, QUARTERS)), expected, "{options}");
        }
    }
}

#[test]
fn a_limit_that_a_rule_names_and_cannot_have_is_a_problem_and_the_device_is_still_shared() {
    for (profile, options, problem) in [
        ("mi300x-x8", "shares: 4, limitMemory: true", "no limit on memory: that needs cgroup v2"),
        ("mi300x-x8", "shares: 39, limitCompute: true", "enough for 38 shares at most"),
        ("intel-max", "shares: 4, limitCompute: true", "its driver has no limit on compute"),
    ] {
        let config = format!("sharing: [{{by: shares, {options}}}]");
        let found = Found::configured(&simulate(profile).1, &config);
        found.assert_problem(problem);
        assert!(found.column("shared").iter().all(|shared| *shared == true));
    }
}

#[test]
fn dmem_is_turned_on_down_the_tree_and_each_tile_gets_its_part_of_the_limit() {
    let (_dir, tree) = simulate("intel-arc");
    add_dmem(&tree, "drm/0000:14:00.0/vram0 4096\ndrm/0000:14:00.0/vram1 4096\n");
    for file in ["cgroup.subtree_control", "pods/cgroup.subtree_control", "pods/main/dmem.max"] {
        tree.write(format!("sys/fs/cgroup/{file}"), "").unwrap();
    }
    let used = "drm/0000:14:00.0/vram0 3\ndrm/0000:14:00.0/vram1 4\n";
    tree.write("sys/fs/cgroup/pods/main/dmem.current", used).unwrap();
    let Served { family, host, found } = Served::on(&tree, "intel-gpu");
    let gpu = found.devices.iter().find(|device| device.can_limit_memory).unwrap();
    let cgroup = Cgroup::named(&host, "/pods/main").unwrap();
    let limits = family.sharing().unwrap().memory_limits().unwrap();
    limits.set(&host, gpu, &cgroup, Some(2048)).unwrap();

    let read = |file| std::fs::read_to_string(tree.path(format!("sys/fs/cgroup/{file}"))).unwrap();
    assert_eq!(["cgroup.subtree_control", "pods/cgroup.subtree_control"].map(read), ["+dmem"; 2]);
    let written = "drm/0000:14:00.0/vram0 1024\ndrm/0000:14:00.0/vram1 1024\n";
    assert_eq!(read("pods/main/dmem.max"), written);
    let expected = MemoryUse { limit: Some(2048), used: Some(7) };
    assert_eq!(limits.read(&host, gpu, &cgroup), Ok(expected));
}

#[test]
fn a_mask_numbers_the_containers_own_gpus_and_gives_each_die_some_of_its_units() {
    let limits = Limits { compute: Limit::Advisory, ..Limits::default() };
    let quarters = [0, 1, 2, 3].map(|index| Share { limits, ..Share::of_replica(index, 4) });
    let mask = |profile, held: &[(usize, &[usize])]| {
        let served = Served::on(&simulate(profile).1, "amd");
        let held = Vec::from_iter(held.iter().map(|(place, replicas)| HeldShares {
            device: &served.found.devices[*place],
            shares: replicas.iter().map(|index| &quarters[*index]).collect(),
        }));
        let edits = served.family.sharing().unwrap().compute_edits(&served.host, &held);
        edits.unwrap().env.remove("HSA_CU_MASK").unwrap()
    };
    assert_eq!(mask("mi300x-x8", &[(5, &[0, 1, 2, 3])]), "0:0-71,72-151,152-223,224-303");
    assert_eq!(mask("mi300x-x8", &[(7, &[3]), (4, &[]), (2, &[1])]), "0:72-151;2:224-303");
    assert_eq!(mask("mi300x-cpx", &[(9, &[1])]), "0:9-18");
    assert_eq!(mask("mixed", &[(0, &[1])]), "0:24-47");
}
