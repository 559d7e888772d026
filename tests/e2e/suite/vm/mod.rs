//! A node that is a virtual machine, with a kernel of its own that has only cgroup v2.
//!
//! `hack/test --vm` makes the first node such a machine. It boots anew for each module, with
//! a kernel that has the `dmem` controller for [`dmem`], and Debian's packaged one for the others.
//! For [`passthrough`] it also has an IOMMU and a graphics card.

mod dmem;
mod nvidia;
mod passthrough;
mod rdma;

use std::sync::Once;

use crate::harness::*;

const VM: Node = NVIDIA;
const QUARTERS: &str = "sharing: [{by: shares, shares: 4}]";

/// The first case of a run installs the chart.
fn case_on_vm() -> Case {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        install(&[]);
        await_rollout();
    });
    Case::on_own_install()
}

/// Installs the chart with these flags of Helm, and with time limits that suit an emulated CPU.
fn install(flags: &[&str]) {
    let mounted = VM.sh("awk '$3 ~ /^cgroup/ && $2 ~ /^.sys/ {print $3}' /proc/1/mounts");
    assert_eq!(mounted, "cgroup2", "run this test with hack/test --vm");
    VM.stop_agent();
    let usual = [
        "--create-namespace",
        "--set=env.POLYDRA_DISCOVERY_INTERVAL=10,env.POLYDRA_DISCOVERY_TIMEOUT=60",
        "--set=resources.requests.cpu=400m",
    ];
    try_helm_upgrade(&[&usual, flags].concat()).unwrap();
    // Here a healthy agent can miss the deadlines of its probes, which no value sets.
    let agent = json!({
        "name": "node", "livenessProbe": null, "readinessProbe": {"timeoutSeconds": 30},
    });
    let patch = json!({"spec": {"template": {"spec": {"containers": [agent]}}}}).to_string();
    kubectl(&["-n=polydra", "patch", "daemonset/polydra-node", "-p", &patch]);
    VM.start_agent();
}

/// A claim's `devices`, asking for an enforced share of the virtual machine's device.
fn enforced_share_of(device: &str) -> Value {
    let mut fields = any_form_fields(device);
    let is_enforced = "device.attributes['polydra.dev'].?enforced.orValue('') == 'memory'";
    let selectors = fields["selectors"].as_array_mut().unwrap();
    selectors.push(json!({"cel": {"expression": is_enforced}}));
    json!({"requests": [request("gpu", fields)]})
}

/// A pod on the virtual machine, whose first container has the claim of the same name.
fn pod_on_vm(name: &str, image: &str) -> Value {
    let mut pod = pod(name, &[name]);
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": VM.name});
    pod["spec"]["containers"][0]["image"] = image.into();
    pod
}

/// The directory of the cgroup of a pod's first container, by the kubelet's naming.
fn cgroup_of(case: &Case, pod: &str) -> String {
    let pod = case.pod(pod);
    let uid = text(&pod["metadata"]["uid"]);
    let id = text(&pod["status"]["containerStatuses"][0]["containerID"]);
    format!("/sys/fs/cgroup/kubepods/besteffort/pod{uid}/{}", id.replace("containerd://", ""))
}

/// Runs a script in a pod's first container, and returns its output and its errors.
fn attempt(case: &Case, pod: &str, script: &str) -> String {
    case.sh(pod, &format!("({script}) 2>&1 || true"))
}
