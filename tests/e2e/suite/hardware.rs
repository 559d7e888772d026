//! Hardware and drivers that come, go and fail under a running agent.

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use polydra_sim::{Tree, amd};

use crate::harness::*;

const L4: &str = "nvidia-0000-11-00-0";
const IGPU: &str = "intel-gpu-0000-00-02-0";
const RADEON: &str = "amd-0000-23-00-0";

fn make_mixed(case: &Case) -> Tree {
    let tree = polydra_sim::build("mixed", case.hardware(NVIDIA).root()).unwrap();
    wait_for("three vendors", || NVIDIA.published(), |names| names == &[RADEON, L4, IGPU]);
    tree
}

#[test]
fn hardware_that_appears_late_is_published_without_a_restart() {
    let case = Case::new();
    let agent = AMD.await_agent()["status"]["containerStatuses"].clone();
    let tree = Tree::create(case.hardware(AMD).root()).unwrap();
    AMD.await_published(0);
    await_eq(|| (AMD.slices().len(), AMD.nvml_processes()), (0, "0".to_owned()));

    case.start("pod", RADEON);
    amd::install(&tree, &[amd::Gpu::rx7900xtx(0x23)], 0).unwrap();
    case.await_running("pod");
    assert_eq!(AMD.await_agent()["status"]["containerStatuses"], agent);
}

#[test]
fn every_platforms_driver_root_works_even_if_mounted_after_the_agent_started() {
    let case = Case::new();
    for (index, layout) in Layout::ALL.into_iter().enumerate() {
        let tree =
            Tree::create(if index == 0 { case.hardware(NVIDIA) } else { NVIDIA.tree() }.root())
                .unwrap();
        NVIDIA.await_published(0);
        nvidia::install(&tree, &[Gpu::l4(0x11, 0)], layout, VERSION).unwrap();
        let (name, root) = (format!("pod{index}"), "/var/lib/polydra-sim/run/nvidia/driver");
        let is_a_mount = matches!(layout, Layout::GpuOperator);
        if is_a_mount {
            NVIDIA.sh(&format!("mv {root} {root}-container; mkdir {root}"));
            NVIDIA.await_published(0);
            NVIDIA.sh(&format!("mount --bind {root}-container {root}"));
        }
        case.run(&name, L4);
        assert_eq!(case.usable_gpus(&name), "/dev/nvidia0");
        let seen = case.sh(&name, &format!("nvidia-smi; ls /lib/firmware/nvidia/{VERSION}"));
        assert_eq!(
            seen,
            format!(
                "Simulated NVIDIA driver {VERSION}\nGPU 0: \
                 /dev/nvidia0\ngsp_ga10x.bin\ngsp_tu10x.bin"
            ),
            "{layout:?}"
        );
        case.kubectl(&["delete", "pod", &name]);
        if is_a_mount {
            NVIDIA.sh(&format!("umount --lazy {root}"));
        }
    }
}

#[test]
fn a_pause_label_lets_go_of_the_driver_and_later_claims_get_its_successor() {
    let case = Case::new();
    let tree = make_mixed(&case);
    for (index, (key, value, version)) in [
        ("polydra.dev/pause.nvidia", "true", "570.86.10"),
        ("nvidia.com/gpu.deploy.device-plugin", "paused-for-driver-upgrade", "580.65.06"),
    ]
    .into_iter()
    .enumerate()
    {
        await_eq(|| NVIDIA.nvml_processes(), "1");
        case.finally(move || NVIDIA.label(&format!("{key}-")));
        NVIDIA.label(&format!("{key}={value}"));
        assert_eq!(NVIDIA.await_published(2), [RADEON, IGPU]);
        await_eq(|| NVIDIA.nvml_processes(), "0");
        let name = format!("pod{index}");
        case.start_allocated(&name, NVIDIA, L4);
        case.await_event(
            &name,
            &format!("nvidia devices are paused by the node label {key}={value}"),
        );

        nvidia::install(&tree, &[Gpu::l4(0x11, 0)], Layout::Host, version).unwrap();
        NVIDIA.label(&format!("{key}=false"));
        case.await_running(&name);
        assert_contains(&case.sh(&name, "nvidia-smi"), version);
        case.kubectl(&["delete", "pod", &name]);
    }
}

#[test]
fn a_hung_or_crashed_nvml_costs_only_its_family_until_it_recovers() {
    let case = Case::new();
    let tree = make_mixed(&case);
    let agent = NVIDIA.await_agent()["status"]["containerStatuses"].clone();
    let bystander = case.run("bystander", L4);
    for (fault, cause) in [("hang", "NVML did not answer"), ("crash", "the NVML process crashed")] {
        nvidia::set_faults(&tree, &format!("nvml {fault}")).unwrap();
        assert_eq!(NVIDIA.await_published(2), [RADEON, IGPU]);
        case.run(fault, RADEON);
        await_contains(|| NVIDIA.agent_log(), cause);
        assert_contains(&NVIDIA.specs(), &bystander.uid);
        case.kubectl(&["delete", "pod", fault]);
        nvidia::set_faults(&tree, "").unwrap();
        NVIDIA.await_published(3);
    }
    assert_eq!(NVIDIA.await_agent()["status"]["containerStatuses"], agent);
}

#[test]
fn on_a_mixed_node_each_container_gets_only_its_vendors_files() {
    let case = Case::new();
    make_mixed(&case);
    case.claim("both", json!({
        "requests": [request("amd", device_fields(RADEON)), request("nvidia", device_fields(L4))],
    }));
    let mut pod = pod("pod", &["both"]);
    pod["spec"]["containers"] = ["amd", "nvidia"]
        .map(|name| container(name, IDLE, json!([{"name": "both", "request": name}])))
        .into();
    case.apply(&pod);
    case.kubectl(&["wait", "--for=condition=Ready", "pod/pod", "--timeout=3m"]);
    let script = "echo $NVIDIA_VISIBLE_DEVICES $(ls /dev/kfd /dev/nvidiactl /dev/dri/renderD* \
                  /usr/bin/nvidia-smi 2>/dev/null)";
    let sees =
        |container| case.kubectl(&["exec", "pod", "-c", container, "--", "bash", "-c", script]);
    assert_eq!(sees("amd"), "void /dev/dri/renderD130 /dev/kfd");
    assert_eq!(sees("nvidia"), "void /dev/dri/renderD129 /dev/nvidiactl /usr/bin/nvidia-smi");
}

#[test]
fn a_device_that_vanishes_is_withdrawn_and_its_pod_can_still_end() {
    let case = Case::new();
    case.run("pod", AMD.first);
    case.hardware(AMD).remove("sys/bus/pci/devices/0000:05:00.0").unwrap();
    assert_eq!(AMD.await_published(7)[0], AMD.second);
    wait_for("its spec to be withdrawn", || AMD.specs(), String::is_empty);
    case.kubectl(&["delete", "pod/pod", "--timeout=3m"]);
}

#[test]
fn prepare_fails_while_a_required_file_is_missing_and_remembers_nothing_of_it() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    let libcuda =
        tree.path(format!("usr/lib/{}-linux-gnu/libcuda.so.{VERSION}", std::env::consts::ARCH));
    std::fs::rename(&libcuda, tree.path("aside")).unwrap();
    case.start("pod", NVIDIA.first);
    case.await_event("pod", &format!("there is no usable libcuda.so.{VERSION}"));
    std::fs::rename(tree.path("aside"), &libcuda).unwrap();
    case.await_running("pod");
}
