//! The kernel's own `dmem` controller. The module in `dmem_region.c` takes the place of amdgpu.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::*;

const ADDRESS: &str = "0000:05:00.0";
const KEY: &str = "drm/0000:05:00.0/vram";
const RENDER_NODE: &str = "/dev/dri/renderD128";
const REFUSED: &str = "Resource temporarily unavailable";

/// Gives the machine AMD's GPUs, and the first of them a region. Returns the region's size.
fn install_gpus(case: &Case) -> u64 {
    let tree = case.simulate(VM, AMD.profile, 8);
    let script = "for name in common tools kernels; do source hack/lib/$name.sh; done
        build_module tests/e2e/suite/vm/dmem_region.c \"$0\"";
    let mut build = Command::new("bash");
    build.args(["-c", script]).arg(state_dir()).current_dir(repo());
    assert!(build.status().unwrap().success());

    let size = tree.path(format!("sys/bus/pci/devices/{ADDRESS}/mem_info_vram_total"));
    let size: u64 = fs::read_to_string(size).unwrap().trim().parse().unwrap();
    let node = fs::metadata(tree.path(&RENDER_NODE[1..])).unwrap().rdev();
    let (major, minor) = (rustix::fs::major(node), rustix::fs::minor(node));
    let module = state_dir().join("dmem_region.ko");
    let parameters = format!("key={KEY} size={size} major={major} minor={minor}");
    VM.sh(&format!("modprobe {} {parameters}", module.display()));
    VM.mount_cgroups();
    let namespace = case.namespace.clone();
    case.finally(move || {
        kubectl(&["-n", &namespace, "delete", "pods", "--all"]);
        VM.unmount_cgroups();
        VM.sh("rmmod dmem_region");
    });
    size
}

/// Every limit in the machine's cgroups, as `FILE:KEY BYTES`, sorted.
fn limits() -> Vec<String> {
    let found = VM.sh("grep -r --include=dmem.max -v ' max$' /sys/fs/cgroup | LC_ALL=C sort");
    found.lines().map(String::from).collect()
}

/// A script that charges this much for a moment.
fn charge(bytes: u64) -> String {
    format!("echo {bytes} >{RENDER_NODE} && echo charged")
}

#[track_caller]
fn assert_held(case: &Case, pod: &str, limit: u64) {
    assert_eq!(attempt(case, pod, &charge(limit)), "charged");
    assert_contains(&attempt(case, pod, &charge(limit + 1)), REFUSED);
}

/// The shell image, with the programs that give a process a writable view of its cgroup.
fn load_tenant_image() -> String {
    load_image("polydra-unshare", &[], |rootfs| {
        let script = r#"source hack/lib/image.sh; add_programs "$0" $(type -P unshare mount)"#;
        let mut add = Command::new("bash");
        add.args(["-ec", script]).arg(rootfs).current_dir(repo());
        assert!(add.status().unwrap().success());
    })
}

#[test]
#[ignore = "needs the virtual machine of hack/test --vm"]
fn the_kernel_holds_each_container_to_its_share() {
    let case = case_on_vm();
    let quarter = (install_gpus(&case) / 4) >> 20 << 20;
    case.configure(QUARTERS);
    let image = load_tenant_image();
    for name in ["tenant", "neighbour"] {
        let mut pod = pod_on_vm(name, &image);
        pod["spec"]["containers"][0]["command"][2] =
            format!("{}; {IDLE}", charge(quarter + 1)).into();
        case.claim(name, enforced_share_of(AMD.first));
        case.apply(&pod);
        case.await_running(name);
    }
    let limits_of = |pods: &[(&str, u64)]| {
        let line = |(pod, bytes): &(&str, u64)| {
            format!("{}/dmem.max:{KEY} {bytes}", cgroup_of(&case, pod))
        };
        let mut lines: Vec<_> = pods.iter().map(line).collect();
        lines.sort();
        lines
    };
    let check = || {
        let first_answer = || case.kubectl(&["logs", "tenant"]);
        assert_contains(&wait_for("a line", first_answer, |log| !log.is_empty()), REFUSED);
        assert_eq!(limits(), limits_of(&[("tenant", quarter), ("neighbour", quarter)]));
        assert_held(&case, "tenant", quarter);
    };
    check();

    let lift = |mount: &str| format!("echo {KEY} max >{mount}/dmem.max");
    assert_contains(&attempt(&case, "tenant", &lift("/sys/fs/cgroup")), "Read-only file system");
    // In namespaces of its own a tenant can mount its cgroup for writing. The hierarchy's option
    // `nsdelegate`, which systemd sets too, then guards the limit.
    let own_mount = format!("mount -t cgroup2 none /tmp && {}", lift("/tmp"));
    let refusal = attempt(&case, "tenant", &format!("unshare -rmC bash -c '{own_mount}'"));
    assert_contains(&refusal, "write error: Operation not permitted");
    let cleared = format!("env -i LD_PRELOAD= /bin/bash -c '{}'", charge(quarter + 1));
    assert_contains(&attempt(&case, "tenant", &cleared), REFUSED);
    VM.kill_agent();
    case.restart_container("tenant");
    check();

    // Use shows in the kernel's count and in `polydra top`, and takes nothing from the neighbour.
    let used = quarter / 4 * 3;
    let hold = format!("exec 3>{RENDER_NODE}; echo {used} >&3; sleep infinity &>/dev/null &");
    case.sh("tenant", &format!("{hold} echo $! >/tmp/holder"));
    let current = |pod| VM.sh(&format!("cat {}/dmem.current", cgroup_of(&case, pod)));
    assert_eq!(["tenant", "neighbour"].map(current), [used, 0].map(|used| format!("{KEY} {used}")));
    assert_held(&case, "tenant", quarter - used);
    assert_held(&case, "neighbour", quarter);
    let holders = || {
        let top: Value = serde_json::from_str(&polydra(&["top", "-o=json"], "").ok()?).unwrap();
        let holders = top["devices"].as_array()?.iter().filter_map(|row| row["holders"].as_array());
        let memory = |holder: &Value| {
            ["memoryUsedBytes", "memoryLimitBytes"].map(|field| holder[field].as_u64())
        };
        Some(BTreeSet::from_iter(holders.flatten().map(memory)))
    };
    await_eq(holders, Some([0, used].map(|used| [Some(used), Some(quarter)]).into()));

    // The kernel would accept a limit below a cgroup's use, so the agent must not ask for one.
    let mut second = pod_on_vm("tenant", &image);
    second["metadata"]["name"] = "second".into();
    case.apply(&second);
    case.await_event("second", &format!("uses {} MiB where its part would be", used >> 20));
    assert_eq!(limits(), limits_of(&[("tenant", quarter), ("neighbour", quarter)]));
    case.kubectl(&["delete", "pod", "second"]);
    case.sh("tenant", "kill $(</tmp/holder)");
    await_eq(|| current("tenant"), format!("{KEY} 0"));
    case.apply(&second);
    case.await_running("second");
    let half = (quarter / 2) >> 20 << 20;
    assert_eq!(limits(), limits_of(&[("tenant", half), ("second", half), ("neighbour", quarter)]));
    assert_held(&case, "second", half);
    case.kubectl(&["delete", "pod", "second"]);
    await_eq(limits, limits_of(&[("tenant", quarter), ("neighbour", quarter)]));
}
