//! An AcceleratorClass for the length of a test.

use crate::harness::*;

pub struct Class {
    pub name: String,
}

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass", "metadata": {"name": name},
        "spec": spec,
    })
}

/// A spec in which the H100s are validated, and the MI300Xs are in this stage for this namespace.
pub fn rollout(stage: &str, namespace: &str) -> Value {
    json!({"capabilities": {"minMemoryGiB": 80}, "implementations": [
        {"name": "h100", "model": "h100", "stage": "validated"},
        {"name": "mi300x", "model": "mi300x", "stage": stage, "namespaces": [namespace]},
    ]})
}

/// A claim's `devices`, asking for one of this DeviceClass.
pub fn one_of(device_class: &str) -> Value {
    json!({"requests": [request("gpu", json!({"deviceClassName": device_class}))]})
}

/// Waits until the scheduler has found no device for the pod.
#[track_caller]
pub fn await_no_device(case: &Case, pod: &str) {
    case.await_event(pod, "cannot allocate all claims");
}

impl Class {
    pub fn create(case: &Case, name: &str, spec: Value) -> Self {
        case.apply_globally(&manifest(name, spec));
        Self { name: name.into() }
    }

    pub fn patch(&self, operation: Value) {
        let patch = json!([operation]).to_string();
        kubectl(&["patch", "acceleratorclass", &self.name, "--type=json", "-p", &patch]);
    }

    #[track_caller]
    pub fn set_stage(&self, index: usize, stage: &str) {
        let path = format!("/spec/implementations/{index}/stage");
        self.patch(json!({"op": "replace", "path": path, "value": stage}));
        self.await_ready("Generated");
    }

    /// Waits until `Ready` has this reason for the current spec, and returns the status.
    #[track_caller]
    pub fn await_ready(&self, reason: &str) -> Value {
        self.await_status(|status| status["conditions"][0]["reason"] == reason)
    }

    /// Waits until each implementation has these many matching and free devices.
    #[track_caller]
    pub fn await_counts(&self, expected: &[[u64; 2]]) -> Value {
        self.await_status(|status| {
            let each = status["implementations"].as_array().into_iter().flatten();
            each.map(|entry| json!([entry["matching"], entry["free"]])).collect::<Value>()
                == json!(expected)
        })
    }

    #[track_caller]
    pub fn await_status(&self, accept: impl Fn(&Value) -> bool) -> Value {
        let look = || get(&["acceleratorclass", &self.name]);
        let class = wait_for("the class's status", look, |class| {
            class["status"]["observedGeneration"] == class["metadata"]["generation"]
                && accept(&class["status"])
        });
        class["status"].clone()
    }

    /// The names of the class's DeviceClasses, but for those of runtimes.
    pub fn device_classes(&self) -> Vec<String> {
        let all = items(&["deviceclasses", &format!("-l=polydra.dev/class={}", self.name)]);
        let names = all.iter().map(|class| text(&class["metadata"]["name"]));
        names.filter(|name| !name.contains(".runtime.")).collect()
    }
}
