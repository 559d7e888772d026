//! Which device IDs each resource lists, and which of them the kubelet may give out.

use std::collections::BTreeSet;

use polydra_api::node_status::{HealthState, Mode};
use polydra_ledger::replicas;
use polydra_model::{Device, replica_name};
use polydra_proto::device_plugin as api;

use crate::state::availability::Availability;
use crate::state::inventory::Inventory;
use crate::state::serving::{Role, Serving};

/// The health of an ID that the kubelet may give to a pod.
pub const HEALTHY: &str = "Healthy";
const UNHEALTHY: &str = "Unhealthy";

/// Why the device plugin may give a device to no new pod. A short wait would not change it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotOffered {
    #[error("its family is being handed back to the vendor's plugin")]
    HandingBack,
    #[error("this node serves it through DRA")]
    ServedThroughDra,
    #[error("a claim may still have it")]
    MayBeClaimed,
    #[error("a pod got it under another sharing config, and must end first")]
    SharedDifferently,
    #[error("it is about to be partitioned anew")]
    AwaitsLayout,
    #[error("the node's config excludes it")]
    Excluded,
    #[error("it is {0}")]
    Cordoned(String),
    #[error("it is unhealthy: {0}")]
    Unhealthy(String),
    /// The response could not be recorded. See [`Serving::disk_problem`].
    #[error("{0}")]
    DiskProblem(String),
}

/// Returns the devices that count as this extended resource.
pub fn devices_of<'a>(
    resource: &'a str,
    inventory: &'a Inventory,
) -> impl Iterator<Item = &'a Device> {
    inventory.devices().filter(move |device| {
        device.listing.as_ref().is_some_and(|listing| listing.resource == resource)
    })
}

/// Returns the resource's list for the kubelet.
///
/// An ID that a pod holds always stays listed, or the pod would fail at the next kubelet restart.
/// `Unhealthy` is the only way to say that such an ID must not be given out again.
pub fn of_resource(
    resource: &str,
    availability: &Availability,
    serving: &Serving,
) -> Vec<api::Device> {
    let mut listed = Vec::new();
    for device in devices_of(resource, &availability.inventory) {
        let is_on_dra = serving.mode() == Mode::Dra && serving.api_of(&device.name) == Mode::Dra;
        if is_on_dra || !availability.offers(device) {
            continue;
        }
        let is_offered = check_offered(device, availability, serving).is_ok();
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
    for id in serving.assigned.get(resource).into_iter().flatten() {
        if !listed.iter().any(|device| device.id == *id) {
            listed.push(api::Device { id: id.clone(), health: UNHEALTHY.into(), topology: None });
        }
    }
    listed
}

/// Returns whether `names`, which are of devices and of replicas, cover this device or replica.
pub fn is_among(names: &BTreeSet<String>, device: &Device, replica: Option<u32>) -> bool {
    names.contains(&device.name)
        || replica.is_some_and(|index| names.contains(&replica_name(&device.name, index)))
}

/// Checks that a new pod may have the device. Whether another pod still uses it is a question for
/// the allocation tracker.
pub fn check_offered(
    device: &Device,
    availability: &Availability,
    serving: &Serving,
) -> Result<(), NotOffered> {
    let name = &device.name;
    let health = availability.inventory.health(name);
    if serving.role_of(name) != Some(Role::Serving) {
        Err(NotOffered::HandingBack)
    } else if serving.mode() == Mode::Dra {
        Err(NotOffered::ServedThroughDra)
    } else if serving.api_of(name) == Mode::Dra || availability.is_held_by_claim(name) {
        Err(NotOffered::MayBeClaimed)
    } else if is_shared_differently(device, availability) {
        Err(NotOffered::SharedDifferently)
    } else if availability.awaits_layout(name) {
        Err(NotOffered::AwaitsLayout)
    } else if availability.config.excludes(device) {
        Err(NotOffered::Excluded)
    } else if let Some(cordon) = availability.cordons.of(name) {
        Err(NotOffered::Cordoned(cordon.describe()))
    } else if health.state != HealthState::Healthy {
        Err(NotOffered::Unhealthy(health.message))
    } else {
        serving.disk_problem.clone().map_or(Ok(()), |cause| Err(NotOffered::DiskProblem(cause)))
    }
}

/// Returns whether a holder got the device when it had another number of replicas, or another
/// limit on compute. This asks the ledger, so that it is known as soon as the config changes and
/// not only at the next snapshot.
fn is_shared_differently(device: &Device, availability: &Availability) -> bool {
    let division = replicas::count(device).map(|count| (count.into(), device.limits.compute));
    let mut holders = availability.holders.get(&device.name).into_iter().flatten();
    holders.any(|holder| {
        let held = holder.share.as_ref().map(|share| (share.total, share.limits.compute));
        !holder.admin_access && held != division
    })
}
