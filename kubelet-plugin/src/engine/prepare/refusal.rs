//! Why a claim whose devices could be injected may not have them. None of this applies to a claim
//! that holds them already, whose pod must be able to start again.

use k8s_openapi::api::resource::v1::AllocationResult;
use polydra_families::Families;
use polydra_model::{is_of_family, physical_name};

use crate::engine::cdi::env;
use crate::engine::claim;
use crate::state::serving::Role;
use crate::state::sources::Sources;
use polydra_ledger::Record;

pub fn find(
    record: &Record,
    allocation: &AllocationResult,
    sources: &Sources,
    families: &Families,
) -> Option<String> {
    let (inventory, config) = (sources.inventory.borrow().clone(), sources.config.borrow().clone());
    let is_left = |device: &&String| sources.serving.borrow().role_of(device) == Some(Role::Off);
    if let Some(device) = record.held().find(is_left) {
        return Some(format!("device {device} has been handed back to its vendor's driver"));
    }
    let mut granted = (record.grants.iter())
        .flat_map(|grant| [&grant.device, physical_name(&grant.device)])
        .filter_map(|name| inventory.find(name));
    if let Some(device) = granted.find(|device| config.excludes(device)) {
        return Some(format!("device {} is excluded by the node's config", device.name));
    }
    // Admin access is for looking at devices, broken ones most of all.
    let held: Vec<_> = inventory
        .devices()
        .chain(inventory.on_demand())
        .filter(|device| record.holds(&device.name))
        .collect();
    for device in &held {
        if device.only_in_parts {
            return Some(format!(
                "device {} has been split, so only its parts can be had",
                device.name
            ));
        }
        let health = inventory.health(&device.name);
        if health.reason.is_some_and(|reason| !claim::tolerates(allocation, &device.name, reason)) {
            return Some(format!("device {} is unhealthy: {}", device.name, health.message));
        }
    }
    // Before anything is reserved, since a setting that cannot be made cannot be undone either.
    let unsuited = record.holding().find_map(|grant| {
        let (family, device) = (families.of_device(&grant.device)?, inventory.find(&grant.device)?);
        Some(env::of_settings(family.as_ref(), device, grant).err()?.to_string())
    });
    unsuited.or_else(|| refuse_settings(record, allocation)).or_else(|| {
        families.iter().find_map(|family| {
            let own: Vec<_> = held
                .iter()
                .copied()
                .filter(|device| is_of_family(&device.name, family.name()))
                .collect();
            (!own.is_empty())
                .then(|| family.refuse_set(&own))
                .flatten()
                .map(|refusal| refusal.to_string())
        })
    })
}

/// Otherwise the first tenant on a shared device would choose for all, or shut the others out.
fn refuse_settings(record: &Record, allocation: &AllocationResult) -> Option<String> {
    record.holding().find_map(|grant| {
        let (name, whole) = (grant.device_wide.keys().next()?, physical_name(&grant.device));
        let is_alone = whole == grant.device
            && grant.share.as_ref().is_none_or(|share| share.amount >= share.total);
        let mut beside = record.holding().filter(|other| physical_name(&other.device) == whole);
        if beside.any(|other| other.device_wide != grant.device_wide) {
            Some(format!("its requests have device {whole} with different values of {name}"))
        } else {
            (!is_alone && claim::has_own_setting(allocation, grant)).then(|| {
                format!(
                    "the setting {name} changes all of device {whole}, which other claims may \
                     have too; take the whole device, or have an admin set it in the DeviceClass"
                )
            })
        }
    })
}
