//! The classes of each device: its DeviceClasses, or the extended resource that pods ask for.
//!
//! Devices that no selector can tell apart are judged once, so CEL costs the same in any fleet.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use polydra_model::DRIVER;
use serde_json::{Value, json};

use crate::explain;
use crate::fleet::device::{Api, Device};
use crate::fleet::dra::{Class, Offer};
use crate::wire::attributes::Scalar;

/// As much of a published device as the selectors mention.
#[derive(PartialEq, Eq, Hash)]
struct Specimen<'a> {
    driver: &'a str,
    is_shared: bool,
    attributes: Vec<(&'a str, &'a Scalar)>,
    capacity: Vec<(&'a str, u64)>,
}

/// Each device's classes, and the classes whose selectors could not be evaluated.
pub fn of<'a>(
    devices: &[Device<'a>],
    classes: &[&'a Class],
) -> Result<(Vec<Vec<&'a str>>, BTreeSet<&'a str>)> {
    let selectors: Vec<Vec<_>> = classes.iter().map(|own| own.expressions().collect()).collect();
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let words: HashSet<_> = selectors.iter().flatten().flat_map(|own| own.split(is_gap)).collect();
    let (mut known, mut entries, mut places) = (HashMap::new(), Vec::new(), Vec::new());
    for device in devices {
        let place = |specimen| {
            *known.entry(specimen).or_insert_with_key(|own: &Specimen<'a>| {
                entries.push((own.driver, own.entry()));
                entries.len() - 1
            })
        };
        places.push(Vec::from_iter(specimens(device, &words).into_iter().map(place)));
    }
    let verdicts = explain::membership(&selectors, &entries).context("cannot judge the classes")?;
    let (mut members, mut unknown) = (vec![Vec::new(); entries.len()], BTreeSet::new());
    for (class, verdicts) in classes.iter().zip(verdicts) {
        for (own, verdict) in members.iter_mut().zip(verdicts) {
            match verdict {
                Some(is_in) => own.extend(is_in.then_some(class.metadata.name.as_str())),
                None => drop(unknown.insert(class.metadata.name.as_str())),
            }
        }
    }
    let of_device = |(device, places): (&Device<'a>, Vec<usize>)| {
        let found = places.into_iter().filter_map(|at| members.get(at)).flatten().copied();
        let resource = (device.api == Api::DevicePlugin).then_some(device.resource);
        let mut all: Vec<_> = found.chain(resource.filter(|name| !name.is_empty())).collect();
        all.sort_unstable();
        all.dedup();
        all
    };
    Ok((devices.iter().zip(places).map(of_device).collect(), unknown))
}

/// One for each thing that slices offer of it, or that they would if it were well.
fn specimens<'a>(device: &Device<'a>, words: &HashSet<&str>) -> Vec<Specimen<'a>> {
    let is_read = |name: &str| words.contains(name.rsplit('/').next().unwrap_or(name));
    let specimen = |offer: Option<&'a Offer>| {
        let attributes = offer.map_or(device.attributes, |offer| &offer.attributes);
        let capacity = offer.into_iter().flat_map(|offer| &offer.capacity);
        let capacity = capacity.map(|(name, own)| (name.as_str(), own.value.0 as u64));
        Specimen {
            driver: if device.driver.is_empty() { DRIVER } else { device.driver },
            is_shared: offer.is_some_and(|offer| offer.allow_multiple_allocations),
            attributes: attributes.iter().filter(|(name, _)| is_read(name)).collect(),
            capacity: capacity.filter(|(name, _)| is_read(name)).collect(),
        }
    };
    match device.offers.as_slice() {
        [] if device.api == Api::DevicePlugin => Vec::new(),
        [] => vec![specimen(None)],
        offers => offers.iter().map(|offer| specimen(Some(offer))).collect(),
    }
}

impl Specimen<'_> {
    fn entry(&self) -> Value {
        let typed = |&(name, value): &(&str, &Scalar)| {
            let kind = match value {
                Scalar::Bool(_) => "bool",
                Scalar::Int(_) => "int",
                // A node's status has it as plain text.
                Scalar::Text(_) if self.driver == DRIVER && name == "driverVersion" => "version",
                Scalar::Version(_) => "version",
                Scalar::Text(_) | Scalar::Other => "string",
            };
            (name.to_owned(), json!({kind: value}))
        };
        let capacity =
            self.capacity.iter().map(|(name, own)| (name, json!({"value": own.to_string()})));
        json!({
            "name": "specimen",
            "allowMultipleAllocations": self.is_shared,
            "attributes": BTreeMap::from_iter(self.attributes.iter().map(typed)),
            "capacity": BTreeMap::from_iter(capacity),
        })
    }
}
