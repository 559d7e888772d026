//! Which devices are split, and how.

use polydra_families::Families;
use polydra_model::{Device, PartitionPolicy, physical_name};
use serde::Deserialize;

use crate::matcher::{self, Matcher};

/// Far more than any hardware has room for. It bounds the search for a placement.
const MOST_PARTS: usize = 32;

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
    /// `None` leaves them whole, whatever later rules say.
    partitioning: Option<PartitionPolicy>,
}

impl PartitionRule {
    /// The error goes on from the rule's path.
    pub fn new(written: Written, families: &Families) -> Result<Self, String> {
        let devices = Matcher::of_rule(written.devices, families)?;
        let late = ["stack", "shared", "resourceName", "extendedResourceName"];
        if let Some(name) = late.iter().find(|name| devices.asks_for(name)) {
            return Err(format!(".devices.{name}: not known until a device has been split"));
        }
        let partitioning = match (written.on_demand, written.layout) {
            (Some(true), Some(_)) | (None, None) => {
                return Err(": expected either `onDemand: true` or a layout".into());
            }
            (_, Some(layout)) if !(1..=MOST_PARTS).contains(&layout.len()) => {
                return Err(format!(".layout: expected 1 to {MOST_PARTS} profiles"));
            }
            (_, Some(layout)) => Some(PartitionPolicy::Layout(layout)),
            (Some(on_demand), None) => on_demand.then_some(PartitionPolicy::OnDemand),
        };
        Ok(Self { devices, partitioning })
    }
}

pub fn first_match(rules: &[PartitionRule], whole: &Device) -> Option<PartitionPolicy> {
    rules.iter().find(|rule| rule.devices.matches(whole))?.partitioning.clone()
}

/// A device with a fixed layout is known only by its parts, which do not tell its size.
pub fn matches_whole_of(rule: &Matcher, device: &Device) -> bool {
    let Some(id) = device.parent.clone() else { return rule.matches(device) };
    let name = physical_name(&device.name).to_owned();
    let whole = Device { name, id, parent: None, ..device.clone() };
    rule.matches_apart_from(&["memoryGiB", "partition"], &whole)
}
