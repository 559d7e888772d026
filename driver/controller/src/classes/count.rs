//! How many devices each class and implementation has, in one pass over the fleet for each class.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::api::DynamicObject;
use polydra_classes::{Attributes, Counts, ImplementationStatus, Spec, Variant};
use polydra_model::DRIVER;
use serde_json::Value;

use crate::slice::{Device, Slice, items, shared_amount};

/// The pool and name of each of our devices that one claim has, and its share if not all of it.
pub type Held = Vec<(String, String, Option<u64>)>;

pub fn held_by(claim: DynamicObject) -> Option<Held> {
    let device = |result: &Value| {
        let text = |name| result.get(name).and_then(Value::as_str);
        let is_held = text("driver")? == DRIVER && result.get("adminAccess") != Some(&true.into());
        let share = shared_amount(|unit| result.get("consumedCapacity")?.get(unit));
        is_held.then_some((text("pool")?.to_owned(), text("device")?.to_owned(), share))
    };
    let results = items(&claim.data, "/status/allocation/devices/results");
    Some(results.filter_map(device).collect()).filter(|held: &Held| !held.is_empty())
}

/// Every current device, and whether it is free.
pub struct Fleet<'a>(Vec<(&'a Attributes, bool)>);

impl<'a> Fleet<'a> {
    pub fn new(slices: &'a BTreeMap<String, Slice>, claims: &BTreeMap<String, Held>) -> Self {
        let mut held = HashMap::<_, u64>::new();
        for (pool, name, share) in claims.values().flatten() {
            let sum = held.entry((pool, name)).or_default();
            *sum = sum.saturating_add(share.unwrap_or(u64::MAX));
        }
        let mut newest = HashMap::new();
        for slice in slices.values() {
            let generation = newest.entry(&slice.pool).or_insert(slice.generation);
            *generation = slice.generation.max(*generation);
        }
        let current = slices.values().filter(|own| newest.get(&own.pool) == Some(&own.generation));
        let all = current.flat_map(|slice| slice.devices.iter().map(|own| (&slice.pool, own)));
        let taken: HashSet<_> =
            (all.clone().filter(|(pool, own)| held.contains_key(&(*pool, &own.name))))
                .flat_map(|(pool, own)| own.slots.iter().map(move |slot| (pool, slot)))
                .collect();
        let is_free = |pool, own: &Device| {
            let has_room =
                held.get(&(pool, &own.name)).is_none_or(|sum| *sum < own.to_share.unwrap_or(0));
            has_room && !own.tainted && !own.slots.iter().any(|slot| taken.contains(&(pool, slot)))
        };
        Self(all.map(|(pool, own)| (&own.attributes, is_free(pool, own))).collect())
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
