//! Hosts with a broken library, node or isolation.

use std::env::consts::ARCH;
use std::os::unix::fs::MetadataExt;

use polydra_sim::nvidia::real_driver::{self, Packaging};
use polydra_sim::nvidia::{self, VERSION};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::*;

fn library(stem: &str) -> String {
    format!("usr/lib/{ARCH}-linux-gnu/{stem}.so.{VERSION}")
}

fn renumber(host: &Host, node: &str, number: u64) {
    host.tree.remove(node).unwrap();
    mknodat(CWD, host.tree.path(node), FileType::CharacterDevice, Mode::from(0o666), number)
        .unwrap();
}

fn number_of(host: &Host, node: &str) -> u64 {
    host.tree.path(node).metadata().unwrap().rdev()
}

/// Makes the tree pass for that of the machine on which the test runs.
fn join_the_running_kernel(host: &Host) {
    let path = "/proc/sys/kernel/random/boot_id";
    host.tree.write(path, std::fs::read(path).unwrap()).unwrap();
}

#[test]
fn a_missing_library_is_named() {
    let host = host!("h100x8");
    host.tree.remove(library("libnvidia-ptxjitcompiler")).unwrap();
    let verified = host.verify(&[FIRST]);
    verified.assert(FIRST, "runtime", "passed", "");
    verified.assert(FIRST, "kernel", "failed", "CUDA_ERROR_JIT_COMPILER_NOT_FOUND");

    host.tree.remove(library("libcuda")).unwrap();
    let verified = host.verify(&[FIRST]);
    verified.assert_refusal("failed");
    let failure = verified.rows().iter().find(|row| row["result"] == "failed").unwrap();
    assert!(failure["detail"].as_str().unwrap().contains("libcuda"), "{failure}");

    host.tree.remove(library("libnvidia-ml")).unwrap();
    host.verify(&[]).assert("nvidia", "discovery", "failed", "libnvidia-ml.so");
}

#[test]
fn a_library_that_does_not_load_is_named() {
    let host = host!("h100x8");
    let mut content = nvidia::libcuda().to_vec();
    let needed = content.windows(9).position(|name| name == b"libc.so.6").unwrap();
    content[needed + 3] = b'x';
    host.tree.executable(library("libcuda"), &content).unwrap();
    let verified = host.verify(&[FIRST]);
    verified.assert(FIRST, "runtime", "failed", "libcuda.so.1 does not load: libx.so.6");
    verified.assert(FIRST, "kernel", "notTried", "the runtime check failed");
}

#[test]
fn a_node_that_is_no_device_or_another_gpus_is_named() {
    let host = host!("h100x8");
    let (first, second) = (number_of(&host, "dev/nvidia2"), number_of(&host, "dev/nvidia3"));
    renumber(&host, "dev/nvidia2", second);
    renumber(&host, "dev/nvidia3", first);
    host.verify(&[FIRST]).assert(FIRST, "runtime", "failed", "UUID 5a1e002a");

    host.tree.write("dev/nvidia2", "").unwrap();
    let verified = host.verify(&[FIRST, SECOND]);
    verified.assert(FIRST, "container", "failed", "/dev/nvidia2 is unusable");
    verified.assert(SECOND, "isolation", "passed", &format!("the nodes of {FIRST} are not known"));
}

#[test]
fn a_node_with_no_driver_fails_on_the_running_kernel_unless_the_runtime_works() {
    let host = host!("mixed");
    join_the_running_kernel(&host);
    let verified = host.verify(&[]);
    verified.assert("amd-0000-23-00-0", "nodes", "passed", "may open");
    verified.assert("amd-0000-23-00-0", "driver", "failed", "no driver answers behind /dev/dri/");
    verified.assert("nvidia-0000-11-00-0", "driver", "passed", "the runtime reaches the device");

    // The driver of /dev/full answers.
    for node in host.tree.path("sys/bus/pci/devices/0000:23:00.0/drm").read_dir().unwrap() {
        renumber(&host, &format!("dev/dri/{}", node.unwrap().file_name().display()), makedev(1, 7));
    }
    renumber(&host, "dev/kfd", makedev(1, 7));
    host.verify(&[]).assert("amd-0000-23-00-0", "driver", "passed", "a driver answers");
}

#[test]
fn a_neighbour_that_can_be_opened_is_named_and_no_runtime_is_started() {
    let host = host!("h100x8");
    renumber(&host, "dev/nvidiactl", number_of(&host, "dev/nvidia3"));
    let verified = host.verify(&[FIRST]);
    verified.assert(FIRST, "isolation", "failed", &format!("is /dev/nvidia3 of {SECOND}"));
    verified.assert(FIRST, "runtime", "notTried", "the isolation check failed");
}

#[test]
fn cgroup_v2_isolates_too() {
    let host = host!("h100x8");
    let on_v2 = || {
        let script = "mount -t tmpfs tmpfs /sys/fs/cgroup && \
                      mount -t cgroup2 cgroup2 /sys/fs/cgroup && exec \"$@\"";
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script, "-", env!("CARGO_BIN_EXE_polydra")]);
        Verified::by(&mut host.set_up(command, &[FIRST]))
    };
    let verified = on_v2();
    verified.assert(FIRST, "isolation", "passed", "(7 tried)");
    verified.assert(FIRST, "kernel", "passed", "");
    assert!(!verified.errors.contains("warning"), "{}", verified.errors);

    renumber(&host, "dev/nvidiactl", number_of(&host, "dev/nvidia3"));
    on_v2().assert(FIRST, "isolation", "failed", "after mknod, the container may open");
}

#[test]
fn a_wrong_result_an_error_a_crash_and_a_hang_each_fail_their_own_check() {
    let host = host!("h100x8");
    for (fault, check, detail) in [
        ("cuLaunchKernel corrupt", "kernel", "thread 2048 computed"),
        ("cuInit 802", "runtime", "cuInit gives CUDA_ERROR_SYSTEM_NOT_READY (802)"),
        ("cuCtxSynchronize crash", "kernel", "signal"),
    ] {
        host.set_cuda_faults(fault);
        host.verify(&[FIRST]).assert(FIRST, check, "failed", detail);
    }
    host.set_cuda_faults("cuInit hang");
    let verified = host.verify(&[FIRST, "--timeout=5"]);
    verified.assert(FIRST, "runtime", "failed", "no answer in 5s");
    verified.assert(FIRST, "kernel", "notTried", "the runtime check failed");
    assert_eq!(host.temporary_files(), 0);
}

#[test]
fn an_unhealthy_device_fails_untouched() {
    let host = host!("h100x8");
    nvidia::set_readings(&host.tree, "18:00.0 remap-failed 1\n").unwrap();
    let verified = host.verify(&[FIRST]);
    verified.assert(FIRST, "discovery", "failed", "it is unhealthy");
    verified.assert_untouched(FIRST, "the discovery check failed");
}

#[test]
fn the_real_libcuda_loads_and_fails_with_its_own_error_where_there_is_no_gpu() {
    let Some(packages) = real_driver::packages() else { return };
    for packaging in [Packaging::Debian, Packaging::Flat] {
        let host = host!("h100x8");
        real_driver::install(&host.tree, &packages, packaging).unwrap();
        let verified = host.verify(&[FIRST]);
        verified.assert(FIRST, "isolation", "passed", "");
        verified.assert(FIRST, "runtime", "failed", "cuInit gives CUDA_ERROR_");
    }
}
