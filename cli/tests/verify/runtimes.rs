//! The host's copy of a runtime that workloads bring in their images.

use crate::*;

fn install(host: &Host, path: &str, bus: u8, function: u8) {
    host.tree.write(path, "").unwrap();
    let mut compile = Command::new("cc");
    compile.args([
        "-shared",
        "-fPIC",
        "-w",
        &format!("-DBUS={bus}"),
        &format!("-DFUNCTION={function}"),
    ]);
    compile.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verify/runtimes.c"));
    assert!(compile.arg("-o").arg(host.tree.path(path)).status().unwrap().success());
}

#[test]
fn rocm_must_see_the_gpu_at_its_address() {
    let (host, gpu) = (host!("mixed"), "amd-0000-23-00-0");
    let library = "opt/rocm-6.4.0/lib/libhsa-runtime64.so.1";
    install(&host, library, 0x23, 0);
    host.verify(&[gpu]).assert(gpu, "runtime", "passed", "sees one device, at 0000:23:00.0");
    install(&host, library, 0x24, 0);
    host.verify(&[gpu]).assert(gpu, "runtime", "failed", "sees 0000:24:00.0");
    host.tree.write(library, "damaged").unwrap();
    host.verify(&[gpu]).assert(gpu, "runtime", "notTried", "does not load");
}

#[test]
fn a_partition_is_known_by_its_gpus_address() {
    let host = host!("mi300x-cpx");
    install(&host, "opt/rocm/lib/libhsa-runtime64.so.1", 0x05, 3);
    let verified = host.verify(&["amd-0000-05-00-0"]);
    assert_eq!(verified.count("runtime", "passed"), 8, "{:#}", verified.report);
}

#[test]
fn level_zero_must_see_the_gpu_at_its_address() {
    let (host, gpu) = (host!("mixed"), "intel-gpu-0000-00-02-0");
    install(&host, "usr/lib64/libze_loader.so.1", 0, 0);
    host.verify(&[gpu]).assert(gpu, "runtime", "notTried", "no libze_intel_gpu.so.1");
    install(&host, "usr/lib64/libze_intel_gpu.so.1", 0, 0);
    host.verify(&[gpu]).assert(gpu, "runtime", "passed", "sees one device, at 0000:00:02.0");
    install(&host, "usr/lib64/libze_loader.so.1", 0, 1);
    host.verify(&[gpu]).assert(gpu, "runtime", "failed", "sees 0000:00:02.1");
}
