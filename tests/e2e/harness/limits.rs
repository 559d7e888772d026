//! A node whose driver limits the memory of cgroups, and pods that allocate memory on it.

use std::path::Path;
use std::process::Command;

use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Gpu, Layout};

use super::*;

/// The first driver with limits on memory.
pub const LIMITING_DRIVER: &str = "615.71.09";
/// Where a node with cgroup v1 can have cgroup v2 as well. While it is mounted there, runc puts
/// each new container in both.
const BESIDE_V1: &str = "/sys/fs/cgroup/unified";
const SIMULATED: &str = "/var/lib/polydra-sim/sys/fs/cgroup";

/// Gives a simulated host two H100s, with the usual names, on that driver.
pub fn install_limiting_driver(tree: &Tree) {
    let gpus = [Gpu::h100(0x18, 0), Gpu::h100(0x2a, 1)];
    nvidia::install(tree, &gpus, Layout::Host, LIMITING_DRIVER).unwrap();
}

/// The limit in MiB that the stand-in driver has on this cgroup, for the GPU with this minor.
pub fn limit_on_cgroup(cgroup: &Path, minor: u32) -> Option<u64> {
    let mut value = [0; 32];
    let name = format!("user.gpu-limit.{minor}");
    let length = rustix::fs::getxattr(cgroup, name, &mut value[..]).ok()?;
    let bytes: u64 = str::from_utf8(&value[..length]).unwrap().parse().unwrap();
    (bytes != u64::MAX).then_some(bytes >> 20)
}

impl Node {
    /// Shows the node's real cgroup v2 hierarchy in its simulated host.
    pub fn mount_cgroups(self) {
        let library = repo().join("hack/lib/cgroups.sh");
        let mount = format!("source \"$0\"; mkdir -p {SIMULATED}; mount_simulated_cgroups");
        cluster(&["on", self.name, "bash", "-ec", &mount, library.to_str().unwrap()]);
    }

    /// Undoes [`mount_cgroups`](Self::mount_cgroups).
    pub fn unmount_cgroups(self) {
        self.sh(&format!("umount -l {SIMULATED}; [ ! -d {BESIDE_V1} ] || umount -l {BESIDE_V1}"));
    }

    /// Lets a pod's containers see their cgroups, where the stand-in for CUDA reads its limit. With
    /// cgroup v2 alone they do already.
    pub fn show_cgroups_to(self, pod: &mut Value) {
        if self.sh("ls /sys/fs/cgroup").contains("cgroup.controllers") {
            return;
        }
        pod["spec"]["volumes"] = json!([{"name": "cgroups", "hostPath": {"path": BESIDE_V1}}]);
        for container in pod["spec"]["containers"].as_array_mut().unwrap() {
            container["volumeMounts"] =
                json!([{"name": "cgroups", "mountPath": "/sys/fs/cgroup", "readOnly": true}]);
        }
    }
}

impl Case {
    /// Gives the NVIDIA node two GPUs whose driver limits memory, for the length of the test.
    pub fn limiting_hardware(&self) {
        let tree = self.empty(NVIDIA);
        NVIDIA.mount_cgroups();
        let namespace = self.namespace.clone();
        self.finally(move || {
            // The runtime must remove the containers' cgroups while it can see them.
            drop(try_kubectl(&["-n", &namespace, "delete", "pods", "--all"], ""));
            NVIDIA.unmount_cgroups();
        });
        install_limiting_driver(&tree);
    }
}

/// Puts an image with `/usr/bin/alloc-cuda` on every node, and returns its name.
pub fn load_allocating_image() -> String {
    load_image("polydra-alloc", &[], |rootfs| {
        let mut compile = Command::new("cc");
        compile.args(["tests/e2e/alloc-cuda.c", "-ldl", "-o"]).current_dir(repo());
        assert!(compile.arg(rootfs.join("usr/bin/alloc-cuda")).status().unwrap().success());
    })
}
