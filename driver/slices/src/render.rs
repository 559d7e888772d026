//! Devices as the API spells them.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1 as api;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use polydra_model::{
    Device, EXTENDED_RESOURCE_ATTRIBUTE, Reason, Share, SharingPolicy, Unit, Value, physical_name,
    replica_name,
};

/// The key of the taint on an unhealthy device. Its value is the [`Reason`].
pub const UNHEALTHY_TAINT: &str = "polydra.dev/unhealthy";
/// The key of the taint on a cordoned device.
pub const CORDONED_TAINT: &str = "polydra.dev/cordoned";

/// The condition of a claim's device for which the scheduler waits before it binds the pod.
pub const PARTITION_READY: &str = "polydra.dev/PartitionReady";
/// The condition of a claim's device that makes the scheduler allocate the claim anew.
pub const PARTITION_FAILED: &str = "polydra.dev/PartitionFailed";

/// The scheduler rounds a smaller request for memory up to this many bytes.
const LEAST_MEMORY: u64 = 1 << 20;

/// The size of every counter, all of which a device takes if it needs the slot for itself.
pub(crate) const WHOLE_SLOT: &str = "1";
/// What a device takes of a slot that it shares. That leaves room for all its like, and none for a
/// device that needs the whole slot.
const SHARED_SLOT: &str = "1m";

/// A device for one claim at a time.
pub(crate) fn exclusive(device: &Device) -> api::Device {
    let attributes =
        device.attributes().into_iter().map(|(name, value)| (name.to_owned(), attribute(value)));
    api::Device {
        name: device.name.clone(),
        attributes: Some(attributes.collect()),
        capacity: device.memory.bytes.map(|bytes| [capacity(Unit::Memory, bytes, None)].into()),
        ..api::Device::default()
    }
}

/// A device that consumes a counter for each of its slots, so that the scheduler allocates no two
/// devices that overlap.
pub(crate) fn with_counters(device: &Device) -> api::Device {
    let whole = device.slots.iter().map(|slot| (slot.clone(), counter(WHOLE_SLOT)));
    let shared = device.shared_slots.iter().map(|slot| (slot.clone(), counter(SHARED_SLOT)));
    let taken = api::DeviceCounterConsumption {
        counter_set: physical_name(&device.name).into(),
        counters: shared.chain(whole).collect(),
        ..Default::default()
    };
    api::Device {
        consumes_counters: (!taken.counters.is_empty()).then(|| vec![taken]),
        ..exclusive(device)
    }
}

pub(crate) fn counter(amount: &str) -> api::Counter {
    api::Counter { value: Quantity(amount.into()) }
}

/// A device whose capacity several claims can share. A claim takes all of any capacity that it does
/// not name, unless a request policy gives a default, so each capacity has a policy.
pub(crate) fn consumable(device: &Device, sharing: SharingPolicy) -> api::Device {
    let policy = |default, min, step: Option<u64>| api::CapacityRequestPolicy {
        default: Some(canonical(default)),
        valid_range: Some(api::CapacityRequestPolicyRange {
            min: canonical(min),
            max: None,
            step: step.map(canonical),
        }),
        valid_values: None,
    };
    let mut capacities = BTreeMap::new();
    capacities.extend(device.memory.bytes.map(|bytes| {
        let policy = match sharing {
            SharingPolicy::ByMemory => policy(bytes, LEAST_MEMORY.min(bytes), None),
            SharingPolicy::ByShares(_) => policy(0, 0, None),
        };
        capacity(Unit::Memory, bytes, Some(policy))
    }));
    if let SharingPolicy::ByShares(count) = sharing {
        capacities.extend([capacity(Unit::Shares, count.into(), Some(policy(1, 1, Some(1))))]);
    }
    api::Device {
        allow_multiple_allocations: Some(true),
        capacity: Some(capacities),
        ..exclusive(device)
    }
}

/// One of `total` exclusive devices that stand for a shared one. It has 1 of the capacity `shares`,
/// so that a claim for one share fits both a replica and a consumable device.
pub(crate) fn replica(device: &Device, index: u32, total: u32) -> api::Device {
    let bytes = device.memory.bytes.map(|bytes| Share::of_replica(index, total).of_memory(bytes));
    let memory = bytes.map(|bytes| capacity(Unit::Memory, bytes, None));
    api::Device {
        name: replica_name(&device.name, index),
        capacity: Some(memory.into_iter().chain([capacity(Unit::Shares, 1, None)]).collect()),
        ..exclusive(device)
    }
}

/// Puts a device in the extended-resource class of its `resourceName`, or takes it out.
pub(crate) fn offer_as_extended_resource(device: &mut api::Device, is_offered: bool) {
    let Some(attributes) = &mut device.attributes else { return };
    let Some(mut name) = attributes.get("resourceName").cloned() else { return };
    if !is_offered {
        name.string = Some(String::new());
    }
    attributes.insert(EXTENDED_RESOURCE_ATTRIBUTE.into(), name);
}

/// Makes the scheduler wait for the agent before it binds a pod with this device, or not wait.
pub(crate) fn set_binding_conditions(device: &mut api::Device, waits: bool) {
    device.binding_conditions = waits.then(|| vec![PARTITION_READY.into()]);
    device.binding_failure_conditions = waits.then(|| vec![PARTITION_FAILED.into()]);
    device.binds_to_node = waits.then_some(true);
}

/// Taints a device if it is unhealthy or cordoned. The taints evict no pod, since only the owner of
/// a job can say whether it outlives a fault.
pub(crate) fn tainted(
    device: api::Device,
    fault: Option<Reason>,
    is_cordoned: bool,
) -> api::Device {
    let taint = |key: &str, value: Option<&str>| api::DeviceTaint {
        key: key.into(),
        value: value.map(Into::into),
        effect: "NoSchedule".into(),
        time_added: None,
    };
    let unhealthy = fault.map(|reason| taint(UNHEALTHY_TAINT, Some(reason.as_str())));
    let cordoned = is_cordoned.then(|| taint(CORDONED_TAINT, None));
    let taints = Vec::from_iter(unhealthy.into_iter().chain(cordoned));
    api::Device { taints: (!taints.is_empty()).then_some(taints), ..device }
}

fn capacity(
    unit: Unit,
    value: u64,
    request_policy: Option<api::CapacityRequestPolicy>,
) -> (String, api::DeviceCapacity) {
    (unit.as_str().into(), api::DeviceCapacity { value: canonical(value), request_policy })
}

/// Spells a number as the API server would print it back, so that slices compare equal as text.
fn canonical(number: u64) -> Quantity {
    Quantity(polydra_model::Quantity::from(number).to_decimal_string())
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
