//! ResourceSlices, of any driver.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use k8s_openapi::api::core::v1::NodeSelector;
use polydra_model::{DRIVER, Quantity};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::attributes::Attributes;
use super::metadata::{HasMetadata, Metadata};
use super::taint::Taint;
use crate::slim;

slim! {
    /// A part of one pool of devices.
    ///
    /// A reader that keeps little of each device gives its own type for `D`, with
    /// `#[serde(from = "Device")]`. Each device is then cut down as it is read, and no page of a
    /// list is ever in memory with all its attributes.
    #[serde(bound = "D: Default + Deserialize<'de>")]
    struct ResourceSlice<D = Device> {
        /// The slice's metadata.
        metadata: Metadata,
        /// What the driver publishes.
        spec: SliceSpec<D>,
    }

    /// A ResourceSlice's `spec`.
    #[serde(bound = "D: Default + Deserialize<'de>")]
    struct SliceSpec<D = Device> {
        /// The name of the DRA driver that publishes it.
        driver: String,
        /// The pool that it is a part of.
        pool: Pool,
        /// The one node that can use its devices, or empty.
        node_name: String,
        /// The nodes that can use its devices, if there are several.
        node_selector: Option<NodeSelector>,
        /// Whether every node can use its devices.
        all_nodes: bool,
        /// The devices, in the order in which the scheduler tries them.
        devices: Vec<D>,
        /// The counters that the pool's devices draw on.
        shared_counters: Vec<CounterSet>,
    }

    /// Which pool a slice belongs to, and to which version of it.
    struct Pool {
        /// Unique among one driver's pools. Ours have the name of their node.
        name: String,
        /// Only the slices with the pool's highest generation count.
        generation: i64,
        /// How many slices this generation has once it is complete.
        resource_slice_count: usize,
    }

    /// How much a device has of one capacity, or the value of one counter.
    struct Capacity {
        /// The whole amount.
        value: Quantity,
        /// What a request may take of a shared device's capacity. `None` allows any amount.
        request_policy: Option<Box<RequestPolicy>>,
    }

    /// The amounts that a request may take of a capacity. Others are rounded up to one of these.
    struct RequestPolicy {
        /// What a request takes if it does not name the capacity.
        default: Option<Quantity>,
        /// The allowed amounts, in ascending order, unless there is a range.
        valid_values: Vec<Quantity>,
        /// The allowed amounts, unless they are listed.
        valid_range: Option<ValidRange>,
    }

    /// The amounts `min`, `min + step`, and so on up to `max`.
    struct ValidRange {
        /// The least amount.
        min: Quantity,
        /// The greatest amount, or `None` for the whole capacity.
        max: Option<Quantity>,
        /// `None` allows every amount in between.
        step: Option<Quantity>,
    }

    /// A named set of counters: what a pool has of them, or what one device consumes.
    struct CounterSet {
        /// The set's name, which a device gives as `counterSet`.
        #[serde(alias = "counterSet")]
        name: String,
        /// The amount of each counter.
        counters: BTreeMap<String, Capacity>,
        /// Only whether there are any is read, since Polydra does not model them.
        compatibility_groups: Vec<IgnoredAny>,
    }
}

/// One device of a slice. What v1beta1 nests under `basic` is read as if it stood beside the name.
#[derive(Clone, Debug, Default)]
pub struct Device {
    /// Unique within its pool.
    pub name: String,
    /// What selectors can ask about.
    pub attributes: Attributes,
    /// Its capacities, such as `memory`, by the names that the slice gives them.
    pub capacity: BTreeMap<String, Capacity>,
    /// Whether several claims may share its capacities.
    pub allow_multiple_allocations: bool,
    /// What it takes of the pool's counters while it is allocated.
    pub consumes_counters: Vec<CounterSet>,
    /// The driver's own taints. A DeviceTaintRule's are not among them.
    pub taints: Vec<Taint>,
    /// The one node that can use it, where the slice leaves that to each device.
    pub node_name: String,
    /// The nodes that can use it, where the slice leaves that to each device.
    pub node_selector: Option<NodeSelector>,
    /// Whether every node can use it, where the slice leaves that to each device.
    pub all_nodes: bool,
}

impl<D> HasMetadata for ResourceSlice<D> {
    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl<D> ResourceSlice<D> {
    /// Whether it only shows an autoscaler the devices of a node that does not exist yet. An
    /// agent's slices name their node, and never select it.
    pub fn is_template(&self) -> bool {
        self.spec.driver == DRIVER && self.spec.node_selector.is_some()
    }
}

impl Device {
    /// The first of its taints that has an effect on claims.
    pub fn blocking_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.effect != "None")
    }
}

/// Keeps, of one pool's slices, those of its newest generation. The scheduler ignores the others,
/// which the driver has yet to update or delete.
pub fn newest_generation<S>(
    slices_of_one_pool: impl Iterator<Item = S> + Clone,
    generation: impl Fn(&S) -> i64 + Clone,
) -> impl Iterator<Item = S> + Clone {
    let newest = slices_of_one_pool.clone().map(|slice| generation(&slice)).max();
    slices_of_one_pool.filter(move |slice| Some(generation(slice)) == newest)
}

/// Applies the rule of [`newest_generation`] to the slices of many pools, and keeps their order.
pub fn current_slices<D>(slices: &[ResourceSlice<D>]) -> impl Iterator<Item = &ResourceSlice<D>> {
    let mut newest = HashMap::new();
    for ResourceSlice { spec, .. } in slices {
        let generation = newest.entry((&spec.driver, &spec.pool.name)).or_insert(i64::MIN);
        *generation = spec.pool.generation.max(*generation);
    }
    slices.iter().filter(move |ResourceSlice { spec, .. }| {
        newest.get(&(&spec.driver, &spec.pool.name)) == Some(&spec.pool.generation)
    })
}

impl<'de> Deserialize<'de> for Device {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut device = Self::default();
        DeviceFields(&mut device).deserialize(deserializer)?;
        Ok(device)
    }
}

/// Reads a map of fields into a device: the device's own map, or the one under its `basic`.
struct DeviceFields<'a>(&'a mut Device);

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum DeviceField {
    Basic,
    Name,
    Attributes,
    Capacity,
    AllowMultipleAllocations,
    ConsumesCounters,
    Taints,
    NodeName,
    NodeSelector,
    AllNodes,
    #[serde(other)]
    Other,
}

impl<'de> DeserializeSeed<'de> for DeviceFields<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for DeviceFields<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a device")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(device) = self;
        let map = &mut map;
        while let Some(field) = map.next_key()? {
            match field {
                DeviceField::Basic => map.next_value_seed(DeviceFields(device))?,
                DeviceField::Name => device.name = value(map)?,
                DeviceField::Attributes => device.attributes = value(map)?,
                DeviceField::Capacity => device.capacity = value(map)?,
                DeviceField::AllowMultipleAllocations => {
                    device.allow_multiple_allocations = value(map)?;
                }
                DeviceField::ConsumesCounters => device.consumes_counters = value(map)?,
                DeviceField::Taints => device.taints = value(map)?,
                DeviceField::NodeName => device.node_name = value(map)?,
                DeviceField::NodeSelector => device.node_selector = map.next_value()?,
                DeviceField::AllNodes => device.all_nodes = value(map)?,
                DeviceField::Other => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Reads the map's next value, with `null` as the default.
fn value<'de, A: MapAccess<'de>, T: Default + Deserialize<'de>>(
    map: &mut A,
) -> Result<T, A::Error> {
    map.next_value().map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_device_reads_alike_in_every_version() {
        let mut v1 = json!({
            "attributes": {"model": {"string": "m"}},
            "capacity": {"memory": {"value": "2Ki"}},
            "consumesCounters": [{"counterSet": "set", "counters": {"slot": {"value": "1"}}}],
            "taints": [{"key": "noted", "effect": "None"}, {"key": "k", "effect": "NoSchedule"}],
            "allowMultipleAllocations": null,
            "aLaterField": [1],
        });
        let v1beta1 = json!({"name": "a", "basic": v1});
        v1["name"] = "a".into();
        for fields in [v1, v1beta1] {
            let device: Device = serde_json::from_str(&fields.to_string()).unwrap();
            assert_eq!((device.name.as_str(), device.attributes.text("model")), ("a", "m"));
            assert_eq!(device.capacity["memory"].value, 2048.into());
            assert_eq!(device.consumes_counters[0].name, "set");
            assert_eq!(device.blocking_taint().unwrap().key, "k");
        }
    }

    #[test]
    fn only_the_newest_generation_of_each_drivers_pool_is_current() {
        let slice = |name, driver, pool, generation| {
            let spec = json!({"driver": driver, "pool": {"name": pool, "generation": generation}});
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
        };
        let slices: [ResourceSlice; 5] = [
            slice("new", "ours", "a", 2),
            slice("stale", "ours", "a", 1),
            slice("also new", "ours", "a", 2),
            slice("other pool", "ours", "b", 1),
            slice("other driver", "theirs", "a", 1),
        ];
        let current = current_slices(&slices).map(|slice| &slice.metadata.name);
        assert_eq!(Vec::from_iter(current), ["new", "also new", "other pool", "other driver"]);
        let one_pool = newest_generation(slices[..3].iter(), |slice| slice.spec.pool.generation);
        assert_eq!(Vec::from_iter(one_pool.map(|slice| &slice.metadata.name)), ["new", "also new"]);
    }
}
