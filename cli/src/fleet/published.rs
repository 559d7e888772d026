//! Slices' devices, put back together into the real devices that they offer.

use std::collections::{BTreeMap, HashMap};

use polydra_model::{DRIVER, split_replica};

use super::device::{Api, Device};
use super::dra::{Offer, Slice};
use super::objects::Health;
use crate::wire::attributes::{Attributes, BUS_ID, Scalar};

const GIB: f64 = (1 << 30) as f64;
/// What other drivers call the model.
const MODEL_ATTRIBUTES: [&str; 4] = ["productName", "model", "product", "instanceType"];

/// One real device: alone, as replicas, or as parts that draw on one set of counters.
pub struct Published<'a> {
    pub driver: &'a str,
    pub pool: &'a str,
    pub name: &'a str,
    pub largest: &'a Offer,
    pub offers: Vec<&'a Offer>,
}

/// The slices of each pool's newest generation, which alone count.
pub fn current(slices: &[Slice]) -> impl Iterator<Item = &Slice> {
    let mut newest = HashMap::new();
    for Slice { spec, .. } in slices {
        let own = newest.entry((&spec.driver, &spec.pool.name)).or_insert(i64::MIN);
        *own = spec.pool.generation.max(*own);
    }
    slices.iter().filter(move |Slice { spec, .. }| {
        newest.get(&(&spec.driver, &spec.pool.name)) == Some(&spec.pool.generation)
    })
}

/// Of the slices of one node.
pub fn devices<'a>(slices: &[&'a Slice]) -> Vec<Published<'a>> {
    let mut groups = BTreeMap::<_, Vec<&Offer>>::new();
    for Slice { spec, .. } in slices {
        for offer in &spec.devices {
            let key = match offer.consumes_counters.first() {
                Some(counters) => counters.counter_set.as_str(),
                None if spec.driver == DRIVER => split_replica(&offer.name).0,
                None => &offer.name,
            };
            groups.entry((&spec.driver, &spec.pool.name, key)).or_default().push(offer);
        }
    }
    let memory = |offer: &Offer| offer.capacity("memory").unwrap_or_default();
    let whole =
        |((driver, pool, key), offers): ((&'a String, &'a String, &'a str), Vec<&'a Offer>)| {
            let largest = *offers.iter().rev().max_by(|a, b| memory(a).total_cmp(&memory(b)))?;
            let name = if driver == DRIVER { key } else { &largest.name };
            Some(Published { driver, pool, name, largest, offers })
        };
    groups.into_iter().filter_map(whole).collect()
}

impl<'a> Published<'a> {
    /// Whether another driver's device is the one that our agent describes so.
    pub fn is_the_same_as(&self, ours: &Attributes) -> bool {
        let theirs = &self.largest.attributes;
        let (id, bus) = (ours.text("id"), ours.text(BUS_ID));
        let is_id = |(name, value): (&str, &Scalar)| {
            matches!(value, Scalar::Text(text) if text == id) && !name.contains("parent")
        };
        let is_whole = ours.text("partition").is_empty();
        !id.is_empty() && theirs.iter().any(is_id)
            || is_whole && !bus.is_empty() && theirs.text(BUS_ID) == bus
    }

    /// What the slices alone say of it.
    pub fn describe(&self, node: &'a str) -> Device<'a> {
        let (bare, attributes) = (Device::new(node, self.name), &self.largest.attributes);
        let mut device = if self.driver == DRIVER {
            // An agent withdraws or taints what is not healthy.
            Device { health: Health::of("Healthy", ""), ..bare.with(attributes) }
        } else {
            let mut models = MODEL_ATTRIBUTES.iter().map(|name| attributes.text(name));
            Device {
                model: models.find(|model| !model.is_empty()).unwrap_or_default(),
                memory_gib: self.largest.capacity("memory").map(|own| (own / GIB).ceil() as u64),
                attributes,
                ..bare
            }
        };
        device.software.driver_version = attributes.text("driverVersion");
        if let Some(taint) = self.largest.taint().filter(|own| own.key.contains("unhealthy")) {
            device.health = Health::of("Unhealthy", &taint.value);
        }
        self.offer(&mut device);
        device
    }

    /// Notes that the device is served this way.
    pub fn offer(&self, device: &mut Device<'a>) {
        (device.api, device.driver) = (Api::Dra, self.driver);
        device.theirs = Some(self.driver != DRIVER);
        device.offers.extend(&self.offers);
        let is_open = device.offers.iter().any(|offer| offer.taint().is_none());
        device.allocatable = (is_open && !device.health.is_unhealthy()).into();
    }
}
