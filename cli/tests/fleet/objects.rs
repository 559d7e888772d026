//! API objects, as a cluster returns them.

use serde_json::{Value, json};

pub const OURS: &str = "polydra.dev";
pub const GPU: &str = "nvidia.com/gpu";

/// The object, with the fields of `more` laid over it.
pub fn with(mut object: Value, more: Value) -> Value {
    let Value::Object(fields) = more else { return more };
    for (name, value) in fields {
        object[&name] = with(object[&name].take(), value);
    }
    object
}

pub fn node(name: &str, resources: Value) -> Value {
    let resources = with(json!({"cpu": "63500m", "rdma/hca": "1k"}), resources);
    json!({"metadata": {"name": name, "labels": {"host": name}}, "status": {
        "capacity": resources, "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {
            "kubeletVersion": "v1.34.3",
            "osImage": "Debian 13",
            "kernelVersion": "6.12.1",
            "containerRuntimeVersion": "containerd://2.1.0",
        },
    }})
}

pub fn report(name: &str, devices: &[Value]) -> Value {
    json!({"metadata": {"name": name}, "status": {
        "agentVersion": "0.1.0", "osImage": "Debian 13", "kernelVersion": "6.12.1",
        "containerRuntimeVersion": "containerd://2.1.0",
        "usefulWhen": {"utilization": 0.1, "forSeconds": 300}, "devices": devices,
    }})
}

/// A healthy and idle device of a report.
pub fn device(name: &str, model: &str, gib: u32, served_by: &str) -> Value {
    let family = name.split('-').next().unwrap();
    json!({
        "name": name, "family": family, "driverVersion": "550.54.05", "firmwareVersion": "96.00",
        "attributes": {
            "vendor": family, "model": model, "memoryGiB": gib, "id": format!("id-{name}"),
            "partition": "", "architecture": "sm_90", "runtime": "cuda",
            "driverVersion": "550.54.5", "resourceName": format!("{family}.com/gpu"),
        },
        "health": {"state": "Healthy"}, "servedBy": served_by, "activity": {
            "active": false,
            "useful": false,
        },
    })
}

/// A report's device as an entry of a slice, under this name.
pub fn offer(name: &str, device: &Value) -> Value {
    let typed = |(name, value): (&String, &Value)| {
        let kind = if name == "driverVersion" {
            "version"
        } else if value.is_number() {
            "int"
        } else {
            "string"
        };
        (name.clone(), json!({kind: value}))
    };
    let attributes = Value::from_iter(device["attributes"].as_object().unwrap().iter().map(typed));
    let memory = format!("{}Gi", device["attributes"]["memoryGiB"]);
    json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}})
}

pub fn slice(driver: &str, node: &str, devices: &[Value]) -> Value {
    let pool = json!({"name": node, "generation": 2, "resourceSliceCount": 1});
    json!({
        "metadata": {"name": format!("{node}-{driver}")},
        "spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices},
    })
}

fn metadata(key: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    json!({"namespace": namespace, "name": name, "uid": format!("uid-{key}")})
}

pub fn claim(key: &str, request: Value) -> Value {
    json!({
        "metadata": metadata(key),
        "spec": {"devices": {"requests": [{"name": "r", "exactly": request}]}},
    })
}

/// The claim `KEY-gpu` of the pod `KEY`.
pub fn allocated(key: &str, (driver, pool): (&str, &str), results: &[Value]) -> Value {
    let results =
        results.iter().map(|result| with(json!({"driver": driver, "pool": pool}), result.clone()));
    let status = json!({
        "allocation": {"devices": {"results": Value::from_iter(results)}},
        "reservedFor": [{"resource": "pods", "name": metadata(key)["name"]}],
    });
    with(claim(&format!("{key}-gpu"), json!({"deviceClassName": "any"})), json!({"status": status}))
}

/// The claim `KEY-gpu` as a holder in an agent's report.
pub fn by_claim(key: &str) -> Value {
    let identity = metadata(&format!("{key}-gpu"));
    json!({"namespace": identity["namespace"], "claim": identity["name"], "uid": identity["uid"]})
}

pub fn by_pod(key: &str) -> Value {
    let identity = metadata(key);
    json!({"namespace": identity["namespace"], "pod": identity["name"], "uid": identity["uid"]})
}

pub fn pod(key: &str, node: &str, limits: Value) -> Value {
    let container = json!({
        "resources": {"limits": limits},
        "ports": [{"name": "http", "containerPort": 8080}],
    });
    json!({"metadata": metadata(key), "spec": {"nodeName": node, "containers": [container]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
}

pub fn waiting(key: &str, claim: &str) -> Value {
    let status = json!({"resourceClaimStatuses": [{"resourceClaimName": claim}]});
    with(pod(key, "", json!({})), json!({"status": status}))
}

pub fn agent(node: &str) -> Value {
    let labels =
        json!({"app.kubernetes.io/name": "polydra", "app.kubernetes.io/component": "node"});
    with(
        pod(&format!("polydra/agent-{node}"), node, json!({})),
        json!({"metadata": {"labels": labels}}),
    )
}

pub fn class(name: &str, expression: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    })
}

pub fn binding(role: &str, kind: &str, name: &str) -> Value {
    json!({"metadata": {
        "name": format!("{role}-binding"),
    }, "subjects": [{"kind": kind, "name": name}],
        "roleRef": {"apiGroup": "", "kind": "ClusterRole", "name": role}})
}
