//! What the controller keeps of a ResourceSlice.

use kube::api::DynamicObject;
use polydra_classes::Attributes;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub pool: String,
    /// Only a pool's highest counts.
    pub generation: i64,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub name: String,
    pub attributes: Attributes,
    /// Whether a taint keeps new claims off it.
    pub tainted: bool,
}

impl Slice {
    pub fn read(object: DynamicObject) -> Option<Self> {
        let spec = object.data.get("spec")?;
        Some(Self {
            pool: spec.pointer("/pool/name")?.as_str()?.to_owned(),
            generation: spec.pointer("/pool/generation")?.as_i64()?,
            devices: items(spec, "/devices").filter_map(Device::read).collect(),
        })
    }
}

impl Device {
    fn read(device: &Value) -> Option<Self> {
        let mut taints = items(device.get("basic").unwrap_or(device), "/taints");
        let effect = |taint: &Value| taint.get("effect").and_then(Value::as_str) != Some("None");
        Some(Self {
            name: device.get("name")?.as_str()?.to_owned(),
            attributes: Attributes::of_slice_device(device),
            tainted: taints.any(effect),
        })
    }
}

/// The entries of the list at a JSON pointer, if there is one.
pub fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}
