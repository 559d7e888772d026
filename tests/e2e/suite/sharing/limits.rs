//! A limit on memory, from the claim to the container's own cgroup.

use std::fs::{self, File};

use crate::harness::*;

/// A quarter of an H100, in MiB.
const QUARTER: u64 = 20389;

fn allocate(case: &Case, container: &str, mib: u64) -> String {
    case.kubectl(&["exec", "pod", "-c", container, "--", "alloc-cuda", &mib.to_string()])
}

#[test]
fn each_container_is_held_to_its_part_of_its_shares() {
    let case = Case::new();
    case.limiting_hardware();
    case.configure("sharing: [{by: shares, shares: 4, pack: true}]");
    NVIDIA.await_published(8);
    for claim in ["both", "extra"] {
        case.claim(claim, some(1, "a.?enforced.orValue('') == 'memory'"));
    }
    let (mut pod, image) = (pod("pod", &["both", "extra"]), load_allocating_image());
    let side = container("side", IDLE, json!([{"name": "both"}]));
    pod["spec"]["containers"].as_array_mut().unwrap().push(side);
    for container in pod["spec"]["containers"].as_array_mut().unwrap() {
        container["image"] = image.as_str().into();
    }
    NVIDIA.show_cgroups_to(&mut pod);
    case.apply(&pod);
    case.kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "pod/pod"]);

    // The main container has one share to itself, and half of the one that both have.
    let check = || {
        for (container, limit) in [("main", 30584), ("side", QUARTER / 2)] {
            assert_eq!(allocate(&case, container, limit), format!("CUDA_SUCCESS of {limit}"));
            let refused = format!("CUDA_ERROR_OUT_OF_MEMORY of {limit}");
            assert_eq!(allocate(&case, container, limit + 1), refused);
        }
    };
    check();
    assert_eq!(case.sh("pod", "echo ${XLA_PYTHON_CLIENT_MEM_FRACTION-unset}"), "unset");
    NVIDIA.kill_agent();
    case.restart_container("pod");
    check();

    case.kubectl(&["delete", "pod", "pod"]);
    let account = NVIDIA.plugin_path(&format!("limited/{}.json", NVIDIA.first));
    wait_until("the account to go", || !account.exists());
}

/// containerd then gives up on the container, and can leave its first process waiting for ever.
#[test]
fn a_container_has_its_whole_share_after_its_kubelet_died_while_starting_it() {
    let case = Case::new();
    case.limiting_hardware();
    case.configure("sharing: [{by: shares, shares: 4, pack: true}]");
    NVIDIA.await_published(8);
    case.claim("share", any_form_of(NVIDIA.first));
    let mut pod = pod("pod", &["share"]);
    pod["spec"]["containers"][0]["image"] = load_allocating_image().into();
    NVIDIA.show_cgroups_to(&mut pod);

    // The hook waits for the agent, and the agent for this lock.
    fs::create_dir_all(NVIDIA.plugin_path("limited")).unwrap();
    let lock = File::create(NVIDIA.plugin_path(&format!("limited/{}.lock", NVIDIA.first))).unwrap();
    lock.lock().unwrap();
    let log = state_dir().join(NVIDIA.name).join("containerd.log");
    let given_up = || fs::read_to_string(&log).unwrap().matches("context canceled").count();
    let before = given_up();
    case.apply(&pod);
    let hook = "until pgrep -f '[l]imit-memory' >/dev/null; do sleep 0.05; done";
    NVIDIA.sh(&format!("timeout 120 sh -c \"{hook}\" && kill -KILL $(cat /run/kubelet.pid)"));
    wait_until("containerd to give up on the container", || given_up() > before);
    drop(lock);
    case.await_running("pod");
    case.finally(|| drop(NVIDIA.sh("pkill -KILL -f '^runc init' || true")));
    assert_ne!(NVIDIA.sh("pgrep -cf '^runc init' || true"), "0", "the first attempt has gone");
    assert_eq!(allocate(&case, "main", QUARTER), format!("CUDA_SUCCESS of {QUARTER}"));

    case.kubectl(&["delete", "pod", "pod"]);
    let account = NVIDIA.plugin_path(&format!("limited/{}.json", NVIDIA.first));
    wait_until("the account to go", || !account.exists());
}
