//! What users and kubelets would write.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

const IMAGE: &str = "registry.example/team/trainer";

fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn digest(number: usize) -> String {
    format!("{IMAGE}@sha256:{number:064x}")
}

pub fn node(name: &str) -> Value {
    let amounts =
        json!({"cpu": "224", "memory": "2Ti", "ephemeral-storage": "28Ti", "pods": "110"});
    let condition = |(kind, status)| {
        json!({
            "type": kind, "status": status, "reason": format!("Kubelet{kind}"),
            "message": "kubelet is posting its status",
            "lastHeartbeatTime": now(), "lastTransitionTime": now(),
        })
    };
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| (kind, "False"));
    let conditions = pressures.into_iter().chain([("Ready", "True")]).map(condition);
    let image = |number| {
        json!({
            "names": [digest(number), format!("{IMAGE}:{number}")], "sizeBytes": 1 << 30,
        })
    };
    json!({
        "metadata": {"name": name, "labels": {
            "kubernetes.io/hostname": name, "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        }},
        "status": {
            "capacity": amounts, "allocatable": amounts,
            "conditions": Vec::from_iter(conditions), "images": Vec::from_iter((0..10).map(image)),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {
                "kubeletVersion": "v1.34.3", "containerRuntimeVersion": "containerd://2.1.4",
                "osImage": "Ubuntu 24.04.3 LTS", "kernelVersion": "6.8.0-85-generic",
                "operatingSystem": "linux", "architecture": "amd64",
            },
        },
    })
}

pub fn claim(name: &str, class: &str, count: usize) -> Value {
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": class, "count": count}});
    json!({"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}})
}

/// A pod that uses the claim of the same name.
pub fn pod(name: &str, node: Option<&str>) -> Value {
    let resources =
        json!({"requests": {"cpu": "8", "memory": "64Gi"}, "claims": [{"name": "gpu"}]});
    json!({"metadata": {"name": name}, "spec": {
        "nodeSelector": node.map(|node| json!({"kubernetes.io/hostname": node})),
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        "containers": [{"name": "main", "image": format!("{IMAGE}:1"), "resources": resources}],
    }})
}

pub fn running() -> Value {
    let kinds = ["PodScheduled", "Initialized", "ContainersReady", "Ready"];
    let conditions =
        kinds.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now()}));
    let container = json!({
        "name": "main", "image": format!("{IMAGE}:1"), "imageID": digest(1), "ready": true,
        "restartCount": 0, "containerID": format!("containerd://{:064x}", 1),
        "state": {"running": {"startedAt": now()}},
    });
    json!({"status": {
        "phase": "Running", "startTime": now(), "conditions": conditions,
        "containerStatuses": [container],
    }})
}
