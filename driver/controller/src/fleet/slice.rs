//! What the controller keeps of a ResourceSlice.

use std::sync::Arc;

use kube::core::NotUsed;
use polydra_api::classes::Attributes;
use polydra_model::Unit;
use polydra_slices::whole_number;
use serde::Deserialize;
use serde_json::Value;

pub type Object = kube::core::Object<Slice, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub pool: PoolVersion,
    pub devices: Option<Vec<Device>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PoolVersion {
    pub name: String,
    /// Only a pool's highest counts.
    pub generation: i64,
}

/// It is cut down as it is read, since a page of whole devices would take more than the fleet does.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Device {
    pub name: String,
    pub attributes: Arc<Attributes>,
    /// Whether a taint keeps new claims off it.
    pub tainted: bool,
    /// The counters that it takes, each after the name of its set. Ours all have the value 1.
    pub slots: Vec<(String, String)>,
    /// How much it has of the capacity that its claims share, if they do.
    pub to_share: Option<u64>,
}

impl From<Value> for Device {
    fn from(device: Value) -> Self {
        let fields = device.get("basic").unwrap_or(&device);
        let mut taints = items(fields, "taints");
        let slots = items(fields, "consumesCounters").filter_map(|taken| {
            let (set, counters) =
                (taken.get("counterSet")?.as_str()?, taken.get("counters")?.as_object()?);
            Some(counters.keys().map(move |name| (set.to_owned(), name.clone())))
        });
        let is_shared = fields.get("allowMultipleAllocations") == Some(&true.into());
        let effect = |taint: &Value| taint.get("effect").and_then(Value::as_str) != Some("None");
        let capacity = |unit: &str| fields.get("capacity")?.get(unit)?.get("value")?.as_str();
        Self {
            name: device.get("name").and_then(Value::as_str).unwrap_or_default().to_owned(),
            attributes: Attributes::of_slice_device(&device).checked_by_classes().into(),
            tainted: taints.any(effect),
            slots: slots.flatten().collect(),
            to_share: shared_amount(capacity).filter(|_| is_shared),
        }
    }
}

/// Of shares where there are any, and else of memory.
pub fn shared_amount<'a>(quantity_of: impl Fn(&str) -> Option<&'a str>) -> Option<u64> {
    whole_number([Unit::Shares, Unit::Memory].into_iter().find_map(|it| quantity_of(it.as_str()))?)
}

fn items<'a>(value: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value.get(field).and_then(Value::as_array).into_iter().flatten()
}
