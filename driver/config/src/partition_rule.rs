//! The rules under `partitions`, which say which devices are split, and how.

use polydra_families::Families;
use polydra_model::{Device, PartitionPolicy, physical_name};
use serde::Deserialize;

use crate::field_error::FieldError;
use crate::matcher::{self, Matcher};

/// This is far more than any hardware has room for. It bounds the search for a placement.
const MAX_PARTS: usize = 32;

/// A rule as the admin wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Written {
    devices: Option<matcher::Written>,
    on_demand: Option<bool>,
    layout: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionRule {
    pub devices: Matcher,
    /// `None` leaves the devices whole, whatever later rules say.
    partitioning: Option<PartitionPolicy>,
}

impl PartitionRule {
    pub fn new(written: Written, families: &Families) -> Result<Self, FieldError> {
        let devices = Matcher::of_rule(written.devices, families)?;
        let set_after_splitting =
            ["stack", "shared", "enforced", "passthrough", "resourceName", "extendedResourceName"];
        if let Some(name) = set_after_splitting.iter().find(|name| devices.asks_for(name)) {
            let message = "not known until a device has been split";
            return Err(FieldError::at(format!("devices.{name}"), message));
        }
        let partitioning = match (written.on_demand, written.layout) {
            (Some(true), Some(_)) | (None, None) => {
                return Err(FieldError::here("expected either `onDemand: true` or a layout"));
            }
            (_, Some(layout)) if !(1..=MAX_PARTS).contains(&layout.len()) => {
                return Err(FieldError::at(
                    "layout",
                    format!("expected 1 to {MAX_PARTS} profiles"),
                ));
            }
            (_, Some(layout)) => Some(PartitionPolicy::Layout(layout)),
            (Some(on_demand), None) => on_demand.then_some(PartitionPolicy::OnDemand),
        };
        Ok(Self { devices, partitioning })
    }
}

/// What the first rule that matches a whole device says of it.
pub fn first_match(rules: &[PartitionRule], whole: &Device) -> Option<PartitionPolicy> {
    rules.iter().find(|rule| rule.devices.matches(whole))?.partitioning.clone()
}

/// Whether the rule matches this device, or the whole of which it is a part. A device with a fixed
/// layout is known only by its parts, which do not tell the size of the whole.
pub fn matches_whole_of(rule: &Matcher, device: &Device) -> bool {
    let Some(id) = device.parent.clone() else { return rule.matches(device) };
    let name = physical_name(&device.name).to_owned();
    let whole = Device { name, id, parent: None, ..device.clone() };
    rule.matches_apart_from(&["memoryGiB", "partition"], &whole)
}
