//! The limits of NVIDIA's driver. The driver is a stand-in, and the cgroups are real.

use std::collections::BTreeSet;
use std::process::Command;

use super::*;

/// A quarter of an H100, in MiB.
const QUARTER: u64 = 20389;

/// Every limit in the machine's cgroups, as `DIRECTORY MIB`.
fn limits() -> BTreeSet<String> {
    let program = state_dir().join("list-limits");
    if !program.exists() {
        let mut compile = Command::new("cc");
        compile.args(["tests/e2e/suite/vm/list_limits.c", "-o"]).arg(&program).current_dir(repo());
        assert!(compile.status().unwrap().success());
    }
    VM.sh(program.to_str().unwrap()).lines().map(String::from).collect()
}

/// Checks that a program which is started after these words gets a quarter, and no more.
#[track_caller]
fn assert_held(case: &Case, pod: &str, prefix: &str) {
    let script =
        format!("for mib in {QUARTER} {}; do {prefix} /usr/bin/alloc-cuda $mib; done", QUARTER + 1);
    let expected = format!("CUDA_SUCCESS of {QUARTER}\nCUDA_ERROR_OUT_OF_MEMORY of {QUARTER}");
    assert_eq!(case.sh(pod, &script), expected);
}

#[test]
#[ignore = "needs the virtual machine of hack/test --vm"]
fn a_limit_is_on_its_own_container_and_the_tenant_cannot_lift_it() {
    let case = case_on_vm();
    case.limiting_hardware();
    case.configure(QUARTERS);
    let image = load_allocating_image();

    // The tenant's first instruction allocates, its variables ask for the whole GPU, and it has a
    // container with no claim.
    let mut tenant = pod_on_vm("tenant", &image);
    let main = &mut tenant["spec"]["containers"][0];
    main["command"][2] = format!("alloc-cuda {}; {IDLE}", QUARTER + 1).into();
    let whole = (81559u64 << 20).to_string();
    main["env"] = json!([
        {"name": variable(VM.first).replace("DEVICE", "MEMORY"), "value": whole},
        {"name": "NVIDIA_GPU_MEMORY_LIMIT", "value": whole},
        {"name": "LD_PRELOAD", "value": ""},
    ]);
    let containers = tenant["spec"]["containers"].as_array_mut().unwrap();
    containers.push(container("side", IDLE, json!([])));
    for (name, pod) in [("tenant", tenant), ("neighbour", pod_on_vm("neighbour", &image))] {
        case.claim(name, enforced_share_of(VM.first));
        case.apply(&pod);
        case.await_running(name);
    }
    case.kubectl(&["wait", "--for=condition=Ready", "--timeout=3m", "pod/tenant"]);
    let limits_of = |pods: &[&str]| {
        BTreeSet::from_iter(pods.iter().map(|pod| format!("{} {QUARTER}", cgroup_of(&case, pod))))
    };
    let check = || {
        let first_answer = || case.kubectl(&["logs", "tenant", "-c=main"]);
        await_eq(first_answer, format!("CUDA_ERROR_OUT_OF_MEMORY of {QUARTER}"));
        assert_eq!(limits(), limits_of(&["tenant", "neighbour"]));
        assert_held(&case, "tenant", "");
    };
    check();

    // A tenant that has used up its share takes nothing from its neighbour's.
    let fill = format!("alloc-cuda {QUARTER} hold >/tmp/held 2>&1 & echo $! >/tmp/holder");
    case.sh("tenant", &fill);
    await_contains(|| case.sh("tenant", "cat /tmp/held"), "CUDA_SUCCESS");
    assert_contains(&case.sh("tenant", "alloc-cuda 1"), "CUDA_ERROR_OUT_OF_MEMORY");
    assert_held(&case, "neighbour", "");
    case.sh("tenant", "kill $(</tmp/holder)");
    await_contains(|| case.sh("tenant", "alloc-cuda 1"), "CUDA_SUCCESS");

    assert_held(&case, "tenant", "env -i");
    assert_held(&case, "tenant", "env LD_PRELOAD=libtinfo.so.6");
    let raised = format!("env $(env | grep -o '^POLYDRA_MEMORY[^=]*')={whole}");
    assert_held(&case, "tenant", &raised);
    for file in ["cgroup.procs", "cgroup.subtree_control"] {
        let refusal = attempt(&case, "tenant", &format!("echo 0 >/sys/fs/cgroup/{file}"));
        assert_contains(&refusal, "Read-only file system");
    }
    check();

    case.finally(|| VM.start_agent());
    VM.stop_agent();
    check();
    VM.start_agent();
    check();
    let before = cgroup_of(&case, "tenant");
    case.restart_container("tenant");
    assert_ne!(cgroup_of(&case, "tenant"), before);
    check();

    case.end("tenant");
    await_eq(limits, limits_of(&["neighbour"]));
}
