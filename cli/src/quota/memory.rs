//! Has Kueue charge a class's devices by their memory, and keeps claims from understating that.

use polydra_api::classes::Spec;
use polydra_model::DRIVER;
use serde_json::{Value, json};

const POLICY: &str = "polydra-kueue-memory";

/// Whether every device of the class costs its holder all of its memory. Kueue charges nothing for
/// a device that is shared by shares, and a class does not say how its devices are shared.
pub fn can_measure(class: &Spec) -> bool {
    !class.capabilities.allow_shared && !class.capabilities.require_shared
}

/// The class's entry in Kueue's `deviceClassMappings`.
pub fn mapping(class: &str, device_classes: &[String]) -> Value {
    let ours = json!({"cel": {"expression": format!("device.driver == '{DRIVER}'")}});
    json!({
        "name": format!("memory.{DRIVER}/{class}"),
        "deviceClassNames": device_classes,
        "sources": [{"capacity": {"name": "memory", "driver": DRIVER, "deviceSelector": ours}}],
    })
}

/// An admission policy and its binding, which refuse a template that names an amount of memory.
/// Kueue would charge that amount, although the claim gets the whole device.
pub fn policy(device_classes: &[String]) -> [Value; 2] {
    let expression = format!(
        "!has(object.spec.spec.devices.requests) || !object.spec.spec.devices.requests.exists(\
         asked, has(asked.exactly) && asked.exactly.deviceClassName in {} && \
         has(asked.exactly.capacity) && has(asked.exactly.capacity.requests) && \
         'memory' in asked.exactly.capacity.requests)",
        json!(device_classes)
    );
    let message = "Kueue would charge only the memory that this template names, but it gets whole \
                   devices; select them by the attribute memoryGiB";
    let templates = json!({
        "apiGroups": ["resource.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"],
        "resources": ["resourceclaimtemplates"],
    });
    let object = |kind: &str, spec: Value| {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": POLICY}, "spec": spec,
        })
    };
    let policy = json!({
        "matchConstraints": {"resourceRules": [templates]},
        "validations": [{"expression": expression, "message": message, "reason": "Forbidden"}],
    });
    let binding = json!({"policyName": POLICY, "validationActions": ["Deny"]});
    [
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ]
}
