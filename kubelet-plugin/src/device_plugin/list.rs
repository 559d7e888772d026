//! What each resource lists.

use polydra_api::node_status::{HealthState, Mode};
use polydra_model::Device;
use polydra_proto::device_plugin as api;

use crate::ledger::Kind;
use crate::serving::{Role, Serving};
use crate::sources::Sources;

pub const HEALTHY: &str = "Healthy";
const UNHEALTHY: &str = "Unhealthy";

/// A held ID stays listed, or its pod would fail at the next kubelet restart. Unhealthy is the only
/// way to say that it must not be given out again.
pub fn of_resource(resource: &str, sources: &Sources, serving: &Serving) -> Vec<api::Device> {
    let assigned = serving.assigned.get(resource);
    let inventory = sources.inventory.borrow().clone();
    let mut listed = Vec::new();
    for device in inventory.devices() {
        let Some(listing) = device.listing.as_ref().filter(|own| own.resource == resource) else {
            continue;
        };
        let is_here = serving.mode() == Mode::DevicePlugin
            || serving.side(&device.name) == Mode::DevicePlugin;
        if is_here && sources.offers(device) {
            let is_offered = refusal(device, sources, serving).is_none();
            let numa_node = device.locality.numa_node.map(|id| api::NumaNode { id: id.into() });
            listed.push(api::Device {
                id: listing.id.clone(),
                health: if is_offered { HEALTHY } else { UNHEALTHY }.into(),
                topology: numa_node.map(|node| api::TopologyInfo { nodes: vec![node] }),
            });
        }
    }
    for id in assigned.into_iter().flatten() {
        if !listed.iter().any(|device| device.id == *id) {
            listed.push(api::Device { id: id.clone(), health: UNHEALTHY.into(), topology: None });
        }
    }
    listed
}

fn refusal(device: &Device, sources: &Sources, serving: &Serving) -> Option<String> {
    let lingers = || serving.hidden.contains(&device.name).then(|| "a pod still has it".into());
    lasting_refusal(device, sources, serving).or_else(lingers)
}

/// Why a new pod may not have the device, other than a pod that is about to end.
pub fn lasting_refusal(device: &Device, sources: &Sources, serving: &Serving) -> Option<String> {
    let health = sources.inventory.borrow().health(&device.name);
    if serving.role_of(&device.name) != Some(Role::Serving) {
        Some("its family is being handed back to the vendor's plugin".into())
    } else if serving.mode() == Mode::Dra {
        Some("this node serves it through DRA".into())
    } else if serving.side(&device.name) == Mode::Dra
        || sources.is_held_by(&device.name, |kind| kind == Kind::Claim)
    {
        Some("a claim may still have it".into())
    } else if sources.config.borrow().excludes(device) {
        Some("the node's config excludes it".into())
    } else if health.state != HealthState::Healthy {
        Some(format!("it is unhealthy: {}", health.message))
    } else {
        None
    }
}
