//! Builds the claims and pods that the tests create.

use serde_json::{Value, json};

use super::RESOURCE_API;

pub const IDLE: &str = "trap exit TERM; sleep infinity & wait";

/// The fields of a request for the device with this name, which is made of its bus address.
pub fn device_fields(device: &str) -> Value {
    let [vendor, domain, bus, slot, function] = device.split('-').collect::<Vec<_>>()[..] else {
        panic!("{device}")
    };
    let expression = format!(
        "device.attributes['resource.kubernetes.io'].?pciBusID.orValue('') == \
         '{domain}:{bus}:{slot}.{function}'"
    );
    json!({
        "deviceClassName": format!("{vendor}.polydra.dev"),
        "selectors": [{"cel": {"expression": expression}}],
    })
}

pub fn request(name: &str, mut fields: Value) -> Value {
    if RESOURCE_API.ends_with("v1beta1") {
        fields["name"] = name.into();
        return fields;
    }
    json!({"name": name, "exactly": fields})
}

/// A claim's `devices`, asking for just this one.
pub fn only(device: &str) -> Value {
    json!({"requests": [request("gpu", device_fields(device))]})
}

/// Like [`device_fields`], for a share or a partition of the device too.
pub fn any_form_fields(device: &str) -> Value {
    let mut fields = device_fields(device);
    fields["deviceClassName"] = "accelerator.polydra.dev".into();
    fields
}

/// Like [`only`], for a share or a partition of the device too.
pub fn any_form_of(device: &str) -> Value {
    json!({"requests": [request("gpu", any_form_fields(device))]})
}

/// A claim's `devices`, asking for `count` that meet a CEL condition on their attributes `a`.
pub fn some(count: usize, condition: &str) -> Value {
    let expression = format!("cel.bind(a, device.attributes['polydra.dev'], {condition})");
    let fields = json!({
        "deviceClassName": "accelerator.polydra.dev", "count": count,
        "selectors": [{"cel": {"expression": expression}}],
    });
    json!({"requests": [request("gpu", fields)]})
}

pub fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": *RESOURCE_API, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn env_config(requests: &[&str], env: Value) -> Value {
    let parameters =
        json!({"apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "env": env});
    json!({"requests": requests, "opaque": {"driver": "polydra.dev", "parameters": parameters}})
}

pub fn container(name: &str, script: &str, claims: Value) -> Value {
    json!({
        "name": name, "image": "polydra-shell:local", "command": ["bash", "-c", script],
        "resources": {"claims": claims},
    })
}

/// A pod whose one container idles with these claims.
pub fn pod(name: &str, claims: &[&str]) -> Value {
    let used: Vec<_> = claims.iter().map(|claim| json!({"name": claim})).collect();
    let sources: Vec<_> =
        claims.iter().map(|claim| json!({"name": claim, "resourceClaimName": claim})).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {
        "containers": [container("main", IDLE, used.into())],
        "resourceClaims": sources,
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 2,
    }})
}

pub fn is_ready(pod: &Value) -> bool {
    pod["status"]["containerStatuses"][0]["ready"] == true
}

/// The variable that tells a container that it has this device.
pub fn variable(device: &str) -> String {
    format!("POLYDRA_DEVICE_{}", device.to_uppercase().replace('-', "_"))
}

/// A claim's `devices`, asking for this many of a DeviceClass.
pub fn of_class(class: &str, count: usize) -> Value {
    json!({"requests": [request("gpu", json!({"deviceClassName": class, "count": count}))]})
}
