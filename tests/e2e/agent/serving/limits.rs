//! A replica that the device plugin gives out is limited as a claim's share is.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_replica_has_a_limit_on_memory_wherever_the_hook_can_run() {
    let mut rig = Rig::new(&[]);
    let tree = polydra_sim::Tree::create(rig.node.tree.root()).unwrap();
    polydra_e2e::install_limiting_driver(&tree);
    tree.write("sys/fs/cgroup/cgroup.controllers", "cpu memory\n").unwrap();
    rig.node.configure("sharing: [{by: shares, shares: 4}]");
    rig.node.start(None);
    rig.await_family("Served");
    wait_for("the replicas", || rig.kubelet.view().1, |ids| ids.len() == 8);
    let spec_of_replica = |index: u32| {
        let id = format!("{}::{index}", h100().uuid());
        rig.node.runtime.block_on(rig.kubelet.allocate(id)).unwrap();
        let specs = fs::read_dir(rig.node.path("cdi")).unwrap().flatten();
        let mut specs = specs.filter_map(|spec| fs::read_to_string(spec.path()).ok());
        specs.find(|spec| spec.contains(&format!("_replica_{index}_4"))).unwrap()
    };
    let limited = spec_of_replica(0);
    assert!(limited.contains("limit-memory") && !limited.contains("MEM_FRACTION"), "{limited}");

    fs::set_permissions(rig.node.hook(), Permissions::from_mode(0o644)).unwrap();
    let advised = spec_of_replica(1);
    assert!(!advised.contains("limit-memory") && advised.contains("MEM_FRACTION"), "{advised}");
}
