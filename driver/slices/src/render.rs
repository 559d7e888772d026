//! Devices as the API spells them.

use k8s_openapi::api::resource::v1 as api;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use polydra_model::{DRIVER, Device, Reason, Value};

pub const UNHEALTHY_TAINT: &str = "polydra.dev/unhealthy";

const DEVICES_PER_SLICE: usize = 128;
/// From Kubernetes 1.35.
const DEVICES_PER_TAINTED_SLICE: usize = 64;
/// What fits in an object's name after our prefix. The admission policy knows this figure too.
const MAX_NODE_NAME: usize = 235;

/// The Node that a pool belongs to and is named after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: String,
    /// Unknown outside a cluster.
    pub uid: Option<String>,
}

impl Owner {
    pub fn reference(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Node".into(),
            name: self.name.clone(),
            uid: self.uid.clone()?,
            controller: Some(true),
            block_owner_deletion: None,
        })
    }
}

/// The first generation of a pool with these devices.
pub fn slices(owner: &Owner, devices: &[&Device]) -> Vec<api::ResourceSlice> {
    pool(owner, &devices.iter().copied().map(device).collect::<Vec<_>>(), 1)
}

/// A pool with no devices is one empty slice, which tells it from a driver that is not running.
pub(crate) fn pool(
    owner: &Owner,
    devices: &[api::Device],
    generation: i64,
) -> Vec<api::ResourceSlice> {
    let is_tainted = devices.iter().any(|device| device.taints.is_some());
    let size = if is_tainted { DEVICES_PER_TAINTED_SLICE } else { DEVICES_PER_SLICE };
    let count = devices.len().div_ceil(size).max(1);
    let mut chunks = devices.chunks(size);

    let slice = |index| api::ResourceSlice {
        metadata: ObjectMeta {
            name: Some(slice_name(owner, index)),
            owner_references: owner.reference().map(|reference| vec![reference]),
            ..ObjectMeta::default()
        },
        spec: api::ResourceSliceSpec {
            driver: DRIVER.into(),
            node_name: Some(owner.name.clone()),
            pool: api::ResourcePool {
                name: owner.name.clone(),
                generation,
                resource_slice_count: count as i64,
            },
            devices: chunks.next().map(<[_]>::to_vec),
            ..api::ResourceSliceSpec::default()
        },
    };
    (0..count).map(slice).collect()
}

/// Fixed names make a repeated create harmless, and the index comes first because newer
/// schedulers take slices in name order.
pub(crate) fn slice_name(owner: &Owner, index: usize) -> String {
    let node = match &owner.uid {
        Some(uid) if owner.name.len() > MAX_NODE_NAME => uid,
        _ => &owner.name,
    };
    format!("{index:05x}-{DRIVER}-{node}")
}

pub(crate) fn device(device: &Device) -> api::Device {
    let attributes =
        device.attributes().into_iter().map(|(name, value)| (name.to_owned(), attribute(value)));
    let capacity = device.capacity().into_iter().map(|(name, amount)| {
        (
            name.to_owned(),
            api::DeviceCapacity { value: canonical(amount), ..api::DeviceCapacity::default() },
        )
    });
    api::Device {
        name: device.name.clone(),
        attributes: Some(attributes.collect()),
        capacity: (capacity.len() > 0).then(|| capacity.collect()),
        ..api::Device::default()
    }
}

/// Running pods stay: whether a job can outlive a fault is for its owner to say.
pub(crate) fn tainted(device: api::Device, reason: Reason) -> api::Device {
    let taint = api::DeviceTaint {
        key: UNHEALTHY_TAINT.into(),
        value: Some(reason.as_str().into()),
        effect: "NoSchedule".into(),
        time_added: None,
    };
    api::Device { taints: Some(vec![taint]), ..device }
}

fn attribute(value: Value) -> api::DeviceAttribute {
    let mut attribute = api::DeviceAttribute::default();
    match value {
        Value::Bool(value) => attribute.bool = Some(value),
        Value::Int(value) => attribute.int = Some(value),
        Value::String(value) => attribute.string = Some(value),
        Value::Version(value) => attribute.version = Some(value.to_string()),
    }
    attribute
}

/// A whole number as the API server would print it back, so that slices compare equal as text.
fn canonical(mut digits: String) -> Quantity {
    let mut suffix = "";
    for larger in ["k", "M", "G", "T", "P", "E"] {
        let Some(thousands) = digits.strip_suffix("000") else {
            break;
        };
        (digits, suffix) = (thousands.to_owned(), larger);
    }
    Quantity(digits + suffix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_written_as_the_server_returns_them() {
        let written =
            ["85520809984", "16384000", "2000000000"].map(|digits| canonical(digits.into()).0);
        assert_eq!(written, ["85520809984", "16384k", "2G"]);
    }

    #[test]
    fn names_fit_for_any_node() {
        for length in [MAX_NODE_NAME, MAX_NODE_NAME + 1, 253] {
            let owner = Owner { name: "n".repeat(length), uid: Some("uid".into()) };
            assert!(slice_name(&owner, 0).len() <= 253);
        }
    }
}
