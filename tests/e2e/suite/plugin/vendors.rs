//! Manifests written for each vendor's plugin, unchanged, through a kubelet restart and a reboot.

use crate::harness::*;

struct Workload {
    name: &'static str,
    profile: &'static str,
    /// How many devices the profile has.
    devices: usize,
    /// How many of those count as the resource.
    allocatable: usize,
    resource: &'static str,
    count: usize,
    selector: Value,
    /// A pattern of which the container has one node for each device that it asked for.
    nodes: &'static str,
}

impl Workload {
    fn pods(&self, case: &Case) -> Vec<Value> {
        let label = format!("-l=app={}", self.name);
        items(&["-n", &case.namespace, "pods", &label, "--field-selector=status.phase=Running"])
    }

    /// Waits for a pod that answers, and returns its container's ID and the nodes that it may open.
    #[track_caller]
    fn await_devices(&self, case: &Case) -> (Value, String) {
        let script = format!(
            r#"for node in {}; do
                [[ $( (: <>$node) 2>&1) != *"No such device or address" ]] || echo $node
            done"#,
            self.nodes
        );
        let look = || {
            let pod = self.pods(case).pop().ok_or("no pod runs")?;
            let name = text(&pod["metadata"]["name"]);
            let nodes = case.try_kubectl(&["exec", &name, "--", "bash", "-c", &script], "")?;
            Ok::<_, String>((pod["status"]["containerStatuses"][0]["containerID"].clone(), nodes))
        };
        let (container, nodes) = wait_for(self.name, look, Result::is_ok).unwrap();
        assert_eq!(nodes.lines().count(), self.count, "{}: {nodes}", self.name);
        (container, nodes)
    }
}

/// Takes one workload for each node, so that two vendors share the waiting.
fn run_restart_and_reboot(case: &Case, workloads: [Workload; 2]) {
    let placed = || [NVIDIA, AMD].into_iter().zip(&workloads);
    for (node, load) in placed().filter(|(node, load)| node.profile != load.profile) {
        case.simulate(node, load.profile, load.devices);
    }
    for (node, load) in placed() {
        node.await_allocatable(load.resource, load.allocatable);
        let mut pod = old_pod(load.name, load.resource, load.count);
        pod["spec"]["nodeSelector"] = load.selector.clone();
        case.apply(&workload("Deployment", &pod));
    }
    let look = || workloads.each_ref().map(|load| load.await_devices(case));
    let before = look();

    std::thread::scope(|scope| {
        scope.spawn(|| NVIDIA.restart_kubelet());
        AMD.restart_kubelet();
    });
    placed().for_each(|(node, load)| node.await_allocatable(load.resource, load.allocatable));
    assert_eq!(look(), before);

    placed().for_each(|(node, _)| drop(cluster(&["reboot", node.name])));
    for ((container, _), (earlier, _)) in look().into_iter().zip(before) {
        assert_ne!(container, earlier);
    }
    await_rollout();
}

#[test]
fn nvidia_and_amd() {
    let nvidia = Workload {
        name: "nvidia",
        profile: "h100x8",
        devices: 8,
        allocatable: 8,
        resource: GPU,
        count: 2,
        selector: json!({
            "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.count": "8",
        }),
        nodes: "/dev/nvidia[0-9]*",
    };
    let amd = Workload {
        name: "amd",
        profile: "mi300x-x8",
        devices: 8,
        allocatable: 8,
        resource: "amd.com/gpu",
        count: 3,
        selector: json!({"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G"}),
        nodes: "/dev/dri/renderD*",
    };
    run_restart_and_reboot(&Case::new(), [nvidia, amd]);
}

#[test]
fn intel_and_gaudi() {
    let intel = Workload {
        name: "intel",
        profile: "intel-max",
        devices: 4,
        allocatable: 4,
        resource: "gpu.intel.com/i915",
        count: 1,
        selector: json!({
            "gpu.intel.com/family": "Max_Series", "gpu.intel.com/product": "Max_1550",
        }),
        nodes: "/dev/dri/renderD*",
    };
    let gaudi = Workload {
        name: "gaudi",
        profile: "gaudi3x8",
        devices: 8,
        allocatable: 8,
        resource: "habana.ai/gaudi",
        count: 2,
        selector: json!({"habana.ai/device.count": "8"}),
        nodes: "/dev/accel/accel[0-9]*",
    };
    run_restart_and_reboot(&Case::new(), [intel, gaudi]);
}

#[test]
fn tpu_and_neuron() {
    // The cloud provider writes this label, and the instance type that Neuron's manifests select
    // on.
    const ACCELERATOR: &str = "cloud.google.com/gke-tpu-accelerator";
    let case = Case::new();
    case.finally(|| NVIDIA.label(&format!("{ACCELERATOR}-")));
    NVIDIA.label(&format!("{ACCELERATOR}=tpu-v6e-slice"));
    let tpu = Workload {
        name: "tpu",
        profile: "tpu-v6e",
        devices: 8,
        allocatable: 8,
        resource: "google.com/tpu",
        count: 8,
        selector: json!({ACCELERATOR: "tpu-v6e-slice", "cloud.google.com/gke-tpu-topology": "2x4"}),
        nodes: "/dev/vfio/[0-9]*",
    };
    let neuron = Workload {
        name: "neuron",
        profile: "trn2x16",
        devices: 16,
        allocatable: 16,
        resource: "aws.amazon.com/neuron",
        count: 4,
        selector: json!({}),
        nodes: "/dev/neuron*",
    };
    run_restart_and_reboot(&case, [tpu, neuron]);
}

#[test]
fn mig_instances_and_neuron_cores() {
    let case = Case::new();
    case.configure("health: [{ignore: [vanished]}]\nsettings: {neuron: {resource: neuroncore}}");
    let mig = Workload {
        name: "mig",
        profile: "a100-mig",
        devices: 11,
        allocatable: 1,
        resource: "nvidia.com/mig-3g.40gb",
        count: 1,
        selector: json!({"nvidia.com/mig.strategy": "mixed"}),
        nodes: "/dev/nvidia-caps/nvidia-cap21",
    };
    let cores = Workload {
        name: "cores",
        profile: "inf2x12",
        devices: 24,
        allocatable: 24,
        resource: "aws.amazon.com/neuroncore",
        count: 1,
        selector: json!({}),
        nodes: "/dev/neuron*",
    };
    run_restart_and_reboot(&case, [mig, cores]);
    for (resource, count) in
        [("gpu", 1), ("mig-1g.10gb", 7), ("mig-2g.20gb", 1), ("mig-1g.10gb.me", 1)]
    {
        NVIDIA.await_allocatable(&format!("nvidia.com/{resource}"), count);
    }
    assert_eq!(case.sh("deployment/mig", "ls /dev/nvidia-caps"), "nvidia-cap21\nnvidia-cap22");
    AMD.await_allocatable("aws.amazon.com/neuron", 0);
}
