//! What the controller keeps of a ResourceSlice.

use kube::api::DynamicObject;
use polydra_classes::Attributes;
use polydra_model::Unit;
use polydra_slices::whole_number;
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
    /// The counters that it takes, each after the name of its set. Ours all have the value 1.
    pub slots: Vec<(String, String)>,
    /// How much it has of the capacity that its claims share, if they do.
    pub to_share: Option<u64>,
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
        let fields = device.get("basic").unwrap_or(device);
        let mut taints = items(fields, "/taints");
        let slots = items(fields, "/consumesCounters").filter_map(|taken| {
            let (set, counters) =
                (taken.get("counterSet")?.as_str()?, taken.get("counters")?.as_object()?);
            Some(counters.keys().map(move |name| (set.to_owned(), name.clone())))
        });
        let is_shared = fields.get("allowMultipleAllocations") == Some(&true.into());
        let effect = |taint: &Value| taint.get("effect").and_then(Value::as_str) != Some("None");
        Some(Self {
            name: device.get("name")?.as_str()?.to_owned(),
            attributes: Attributes::of_slice_device(device),
            tainted: taints.any(effect),
            slots: slots.flatten().collect(),
            to_share: shared_amount(|unit| fields.get("capacity")?.get(unit)?.get("value"))
                .filter(|_| is_shared),
        })
    }
}

/// Of shares where there are any, and else of memory.
pub fn shared_amount<'a>(quantity_of: impl Fn(&str) -> Option<&'a Value>) -> Option<u64> {
    let quantity =
        [Unit::Shares, Unit::Memory].into_iter().find_map(|unit| quantity_of(unit.as_str()));
    whole_number(quantity?.as_str()?)
}

/// The entries of the list at a JSON pointer, if there is one.
pub fn items<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}
