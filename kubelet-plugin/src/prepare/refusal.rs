//! Why a claim whose devices could be injected may not have them. None of this applies to a claim
//! that holds them already, whose pod must be able to start again.

use k8s_openapi::api::resource::v1::AllocationResult;
use polydra_families::Families;
use polydra_model::is_of_family;

use crate::claim;
use crate::ledger::Record;
use crate::serving::Role;
use crate::sources::Sources;

pub fn find(
    record: &Record,
    allocation: &AllocationResult,
    sources: &Sources,
    families: &Families,
) -> Option<String> {
    let (inventory, config) = (sources.inventory.borrow(), sources.config.borrow());
    let is_left = |device: &&String| sources.serving.borrow().role_of(device) == Some(Role::Off);
    if let Some(device) = record.held().find(is_left) {
        return Some(format!("device {device} has been handed back to its vendor's driver"));
    }
    let mut granted = inventory
        .devices()
        .filter(|device| record.grants.iter().any(|grant| grant.device == device.name));
    if let Some(device) = granted.find(|device| config.excludes(device)) {
        return Some(format!("device {} is excluded by the node's config", device.name));
    }
    // Admin access is for looking at devices, broken ones most of all.
    let held: Vec<_> = inventory.devices().filter(|device| record.holds(&device.name)).collect();
    for device in &held {
        let health = inventory.health(&device.name);
        if health.reason.is_some_and(|reason| !claim::tolerates(allocation, &device.name, reason)) {
            return Some(format!("device {} is unhealthy: {}", device.name, health.message));
        }
    }
    families.iter().find_map(|family| {
        let own: Vec<_> = held
            .iter()
            .copied()
            .filter(|device| is_of_family(&device.name, family.name()))
            .collect();
        (!own.is_empty()).then(|| family.refuse_set(&own)).flatten()
    })
}
