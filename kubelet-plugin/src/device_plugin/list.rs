//! What each resource lists.

use std::collections::BTreeSet;

use polydra_api::node_status::{HealthState, Mode};
use polydra_model::{Device, replica_name};
use polydra_proto::device_plugin as api;

use crate::state::serving::{Role, Serving};
use crate::state::sources::Sources;
use polydra_ledger::{HolderKind, replicas};

pub const HEALTHY: &str = "Healthy";
const UNHEALTHY: &str = "Unhealthy";

/// A held ID stays listed, or its pod would fail at the next kubelet restart. Unhealthy is the only
/// way to say that it must not be given out again.
pub fn of_resource(resource: &str, sources: &Sources, serving: &Serving) -> Vec<api::Device> {
    let assigned = serving.assigned.get(resource);
    let inventory = sources.inventory.borrow().clone();
    let mut listed = Vec::new();
    for device in inventory.devices() {
        if device.listing.as_ref().is_none_or(|own| own.resource != resource) {
            continue;
        }
        let is_here = serving.mode() == Mode::DevicePlugin
            || serving.api_of(&device.name) == Mode::DevicePlugin;
        if is_here && sources.offers(device) {
            let is_offered = lasting_refusal(device, sources, serving).is_none();
            let numa_node = device.locality.numa_node.map(|id| api::NumaNode { id: id.into() });
            for (id, replica) in replicas::ids(device) {
                let is_free = is_offered && !is_among(&serving.hidden, device, replica);
                listed.push(api::Device {
                    id,
                    health: if is_free { HEALTHY } else { UNHEALTHY }.into(),
                    topology: numa_node.map(|node| api::TopologyInfo { nodes: vec![node] }),
                });
            }
        }
    }
    for id in assigned.into_iter().flatten() {
        if !listed.iter().any(|device| device.id == *id) {
            listed.push(api::Device { id: id.clone(), health: UNHEALTHY.into(), topology: None });
        }
    }
    listed
}

/// Whether these names of devices and replicas cover this one.
pub fn is_among(names: &BTreeSet<String>, device: &Device, replica: Option<u32>) -> bool {
    names.contains(&device.name)
        || replica.is_some_and(|index| names.contains(&replica_name(&device.name, index)))
}

/// By the ledger, so that it is known as soon as the config has changed and not only by a survey.
fn is_held_on_other_terms(device: &Device, sources: &Sources) -> bool {
    let (holders, total) = (sources.holders.borrow(), replicas::count(device).map(u64::from));
    let mut holders = holders.get(&device.name).into_iter().flatten();
    holders.any(|own| !own.admin_access && own.share.as_ref().map(|share| share.total) != total)
}

/// Why a new pod may not have the device, other than a pod that is about to end.
pub fn lasting_refusal(device: &Device, sources: &Sources, serving: &Serving) -> Option<String> {
    let health = sources.inventory.borrow().health(&device.name);
    if serving.role_of(&device.name) != Some(Role::Serving) {
        Some("its family is being handed back to the vendor's plugin".into())
    } else if serving.mode() == Mode::Dra {
        Some("this node serves it through DRA".into())
    } else if serving.api_of(&device.name) == Mode::Dra
        || sources.is_held_by(&device.name, |kind| kind == HolderKind::Claim)
    {
        Some("a claim may still have it".into())
    } else if is_held_on_other_terms(device, sources) {
        Some("a pod got it under another sharing config, and must end first".into())
    } else if sources.awaits_layout(&device.name) {
        Some("it is about to be partitioned anew".into())
    } else if sources.config.borrow().excludes(device) {
        Some("the node's config excludes it".into())
    } else if health.state != HealthState::Healthy {
        Some(format!("it is unhealthy: {}", health.message))
    } else {
        serving.disk_problem.clone()
    }
}
