//! A node on which no answer could be recorded.

use crate::harness::*;

#[test]
fn a_node_with_a_read_only_disk_offers_nothing_so_that_pods_wait_and_do_not_fail() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    // In the agent's own mounts, since the node's disk is the machine's.
    let mount = |options| {
        let dir = "/var/run/cdi";
        drop(NVIDIA.sh(&format!("mount -N $(pgrep -ox polydra-node) -o {options} {dir} {dir}")));
    };
    mount("bind,ro");
    case.finally(move || mount("remount,bind,rw"));
    NVIDIA.await_problem("cannot write in /var/run/cdi: read-only");
    NVIDIA.await_allocatable(GPU, 0);
    case.apply(&old_pod("pod", GPU, 1));
    case.await_event("pod", "Insufficient nvidia.com/gpu");

    mount("remount,bind,rw");
    case.await_running("pod");
}
