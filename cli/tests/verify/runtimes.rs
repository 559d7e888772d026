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

/// A limit on these GPUs needs a kernel with `dmem`, so this runs only the container's own part.
#[test]
fn rocm_and_level_zero_tell_a_lack_of_memory_from_other_errors() {
    let host = host!("mixed");
    for (family, library) in [("amd", "libhsa-runtime64.so.1"), ("intel-gpu", "libze_loader.so.1")]
    {
        install(&host, &format!("runtimes/{library}"), 0, 0);
        let target = serde_json::json!({"id": "", "is_part": false});
        let inspection = serde_json::json!({
            "nodes": [], "neighbours": [], "is_another_kernel": true, "allocations": [1, 1 << 30],
            "probe": {"Ok": {"family": family, "target": target, "host_dirs": []}},
        });
        let mut command = Command::new(env!("CARGO_BIN_EXE_polydra"));
        command.args(["--verify-inspect", &inspection.to_string()]).env("ONE_GPU", "");
        let output = command.env("LD_LIBRARY_PATH", host.tree.path("runtimes")).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        let results = Vec::from_iter(text.lines().filter(|line| line.starts_with('{')));
        let [first, second] = results[..] else { panic!("{family}: {text}") };
        assert_eq!(first, r#"{"Ok":null}"#, "{family}");
        assert!(second.starts_with(r#"{"Err":{"OutOfMemory":"#), "{family}: {second}");
    }
}
