//! What pods that have no node yet ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;

use crate::fleet::Fleet;
use crate::fleet::device::amount;
use crate::fleet::dra::{Claim, Request};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting<'a> {
    pub namespace: &'a str,
    /// A DeviceClass or an extended resource.
    pub class: &'a str,
    /// What it asks of each device, if not simply the device.
    pub terms: String,
    #[serde(serialize_with = "amount")]
    pub devices: f64,
    pub pods: BTreeSet<&'a str>,
}

#[derive(Default)]
struct Demand<'a>(BTreeMap<(&'a str, &'a str, String), Waiting<'a>>);

impl<'a> Demand<'a> {
    fn add(
        &mut self,
        (namespace, pod): (&'a str, &'a str),
        class: &'a str,
        terms: String,
        devices: f64,
    ) {
        let none = || Waiting { namespace, class, terms: terms.clone(), ..Waiting::default() };
        let own = self.0.entry((namespace, class, terms.clone())).or_insert_with(none);
        own.devices += devices;
        own.pods.insert(pod);
    }
}

/// A claim counts once however many pods wait with it, and not at all if none does.
pub fn waiting<'a>(fleet: &'a Fleet, namespace: Option<&str>) -> Vec<Waiting<'a>> {
    let (objects, unrelated) = (&fleet.objects, unrelated_classes(fleet));
    let unallocated = objects.claims.items.iter().filter(|own| own.status.allocation.is_none());
    let key = |claim: &'a Claim| ((&*claim.metadata.namespace, &*claim.metadata.name), claim);
    let claims: HashMap<_, _> = unallocated.map(key).collect();
    let (mut demand, mut counted) = (Demand::default(), HashSet::new());
    for pod in &objects.waiting.items {
        let who = (pod.metadata.namespace.as_str(), pod.metadata.name.as_str());
        if namespace.is_some_and(|name| name != who.0) {
            continue;
        }
        for claim in pod.claims().filter_map(|name| claims.get(&(who.0, name))) {
            let is_first = counted.insert((who.0, &claim.metadata.name));
            let requests = claim.requests().filter(|own| !own.admin_access);
            for request in requests.filter(|own| !unrelated.contains(&*own.device_class_name)) {
                let count = if is_first { request.count.unwrap_or(1.0) } else { 0.0 };
                demand.add(who, &request.device_class_name, terms(request), count);
            }
        }
        for (resource, count) in pod.extended_resources() {
            if fleet.kinds.has_resource(resource) {
                demand.add(who, resource, String::new(), count);
            }
        }
    }
    demand.0.into_values().collect()
}

fn terms(request: &Request) -> String {
    let all = (request.allocation_mode == "All").then(|| "all of a node's".into());
    let capacity = request.capacity.requests.iter().map(|(name, own)| format!("{name}={own}"));
    Vec::from_iter(all.into_iter().chain(capacity)).join(", ")
}

/// The classes that name a driver of other things, such as NICs.
fn unrelated_classes(fleet: &Fleet) -> HashSet<&str> {
    let drivers: HashSet<_> =
        fleet.objects.slices.items().iter().map(|own| &own.spec.driver).collect();
    let others = drivers.into_iter().filter(|name| fleet.kinds.has_driver(name) != Some(true));
    let quoted: Vec<_> =
        others.flat_map(|name| [format!("\"{name}\""), format!("'{name}'")]).collect();
    let names_one = |selector: &str| quoted.iter().any(|name| selector.contains(name));
    let classes = fleet.objects.classes.items().iter();
    classes.filter(|own| own.expressions().any(names_one)).map(|own| &*own.metadata.name).collect()
}
