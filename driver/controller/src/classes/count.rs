//! How many devices each class and implementation has, in one pass over the fleet for each class.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::api::DynamicObject;
use polydra_classes::{Attributes, Counts, ImplementationStatus, Spec, Variant};
use polydra_model::DRIVER;
use serde_json::Value;

use crate::slice::{Slice, items};

/// The pool and name of each of our devices that one claim keeps from others.
pub type Held = Vec<(String, String)>;

pub fn held_by(claim: DynamicObject) -> Option<Held> {
    let device = |result: &Value| {
        let text = |name| result.get(name).and_then(Value::as_str);
        let is_held = text("driver")? == DRIVER && result.get("adminAccess") != Some(&true.into());
        is_held.then_some((text("pool")?.to_owned(), text("device")?.to_owned()))
    };
    let results = items(&claim.data, "/status/allocation/devices/results");
    Some(results.filter_map(device).collect()).filter(|held: &Held| !held.is_empty())
}

/// Every current device, and whether it is free.
pub struct Fleet<'a>(Vec<(&'a Attributes, bool)>);

impl<'a> Fleet<'a> {
    pub fn new(slices: &'a BTreeMap<String, Slice>, claims: &BTreeMap<String, Held>) -> Self {
        let held: HashSet<_> = claims.values().flatten().map(|(pool, name)| (pool, name)).collect();
        let mut newest = HashMap::new();
        for slice in slices.values() {
            let generation = newest.entry(&slice.pool).or_insert(slice.generation);
            *generation = slice.generation.max(*generation);
        }
        let mut devices = Vec::new();
        for slice in slices.values().filter(|own| newest.get(&own.pool) == Some(&own.generation)) {
            devices.extend(slice.devices.iter().map(|own| {
                (&own.attributes, !own.tainted && !held.contains(&(&slice.pool, &own.name)))
            }));
        }
        Self(devices)
    }

    /// Of the class as a whole, and of each implementation, whatever its stage.
    pub fn count(&self, spec: &Spec) -> (Counts, Vec<ImplementationStatus>) {
        let rules = spec.rules();
        let (mut whole, mut by_name) = (Counts::default(), HashMap::<_, Counts>::new());
        for (device, is_free) in &self.0 {
            let own =
                rules.implementation_of(device).map(|own| by_name.entry(&own.name).or_default());
            let whole = rules.selects(Variant::Whole, device).then_some(&mut whole);
            for counts in own.into_iter().chain(whole) {
                counts.matching += 1;
                counts.free += u64::from(*is_free);
            }
        }
        let implementations = spec.implementations.iter().map(|own| ImplementationStatus {
            name: own.name.clone(),
            stage: own.stage,
            devices: by_name.remove(&own.name).unwrap_or_default(),
        });
        (whole, implementations.collect())
    }
}
