//! What the pods that have no node yet ask for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use polydra_kubernetes::objects::{Request, ResourceClaim};
use serde::Serialize;

use crate::fleet::device::serialize_count;
use crate::fleet::view::Fleet;

/// The pods of one namespace that wait for the same thing.
#[derive(Serialize)]
pub struct Waiting<'a> {
    pub namespace: &'a str,
    /// A DeviceClass or an extended resource.
    pub class: &'a str,
    /// What they ask of each device, or empty if they ask for plain devices.
    pub terms: String,
    #[serde(serialize_with = "serialize_count")]
    pub devices: f64,
    pub pods: BTreeSet<&'a str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Wanted<'a> {
    namespace: &'a str,
    class: &'a str,
    terms: String,
}

#[derive(Default)]
struct Sum<'a> {
    devices: f64,
    pods: BTreeSet<&'a str>,
}

/// A claim counts once however many pods wait with it, and not at all if none does.
pub fn waiting<'a>(fleet: &'a Fleet, only_namespace: Option<&str>) -> Vec<Waiting<'a>> {
    let (objects, unrelated) = (&fleet.objects, unrelated_classes(fleet));
    let unallocated = objects.claims.items.iter().filter(|claim| !claim.is_allocated());
    let by_name =
        |claim: &'a ResourceClaim| ((&*claim.metadata.namespace, &*claim.metadata.name), claim);
    let claims: HashMap<_, _> = unallocated.map(by_name).collect();
    let (mut sums, mut counted) = (BTreeMap::<_, Sum>::new(), HashSet::new());
    for pod in &objects.waiting_pods.items {
        let namespace = pod.metadata.namespace.as_str();
        if only_namespace.is_some_and(|only| only != namespace) {
            continue;
        }
        let mut add = |class: &'a str, terms: String, devices: f64| {
            let sum = sums.entry(Wanted { namespace, class, terms }).or_default();
            sum.devices += devices;
            sum.pods.insert(&pod.metadata.name);
        };
        for claim in pod.declared_claims().filter_map(|name| claims.get(&(namespace, name))) {
            let is_first_pod = counted.insert((namespace, &claim.metadata.name));
            for request in claim.spec.devices.requests.iter().map(Request::first_choice) {
                if !request.admin_access && !unrelated.contains(&*request.device_class_name) {
                    let count = if is_first_pod { request.count.max(1) } else { 0 };
                    add(&request.device_class_name, terms(request), count as f64);
                }
            }
        }
        for (resource, count) in pod.spec.extended_resources() {
            if fleet.kinds.has_resource(resource) {
                add(resource, String::new(), count as f64);
            }
        }
    }
    let entries = sums.into_iter().map(|(Wanted { namespace, class, terms }, sum)| Waiting {
        namespace,
        class,
        terms,
        devices: sum.devices,
        pods: sum.pods,
    });
    entries.collect()
}

/// The value of [`Waiting::terms`].
fn terms(request: &Request) -> String {
    let all = (request.allocation_mode == "All").then(|| "all of a node's".into());
    let capacity =
        request.capacity.requests.iter().map(|(name, amount)| format!("{name}={amount}"));
    Vec::from_iter(all.into_iter().chain(capacity)).join(", ")
}

/// The classes that name a driver of other things, such as NICs.
fn unrelated_classes(fleet: &Fleet) -> HashSet<&str> {
    let slices = fleet.objects.slices.items().iter();
    let drivers: HashSet<_> = slices.map(|slice| &slice.spec.driver).collect();
    let others = drivers.into_iter().filter(|driver| !fleet.kinds.has_driver(driver));
    let quoted =
        Vec::from_iter(others.flat_map(|name| [format!("\"{name}\""), format!("'{name}'")]));
    let names_other_driver = |selector: &str| quoted.iter().any(|name| selector.contains(name));
    let classes = fleet.objects.classes.items().iter();
    let unrelated = classes.filter(|class| class.spec.expressions().any(names_other_driver));
    unrelated.map(|class| &*class.metadata.name).collect()
}
