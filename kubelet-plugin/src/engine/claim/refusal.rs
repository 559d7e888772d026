//! Why a claim may not have devices that could be given to it.
//!
//! No refusal applies to a claim that holds the devices already, since its pod must be able to
//! start again. That exception is made under the ledger's lock.

use polydra_families::Families;
use polydra_ledger::Record;
use polydra_model::{Device, NOT_CLEARED, Unsupported, is_of_family, physical_name};

use super::allocation::{self, Allocation};
use super::passthrough::{self, PassthroughRefusal};
use super::shares::{self, ShareRefusal};
use crate::engine::cdi::env::{self, EnvError};
use crate::state::inventory::Inventory;
use crate::state::serving::Role;
use crate::state::sources::Sources;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("device {device} has been handed back to its vendor's driver")]
    HandedBack { device: String },
    #[error("device {device} is excluded by the node's config")]
    Excluded { device: String },
    #[error("device {device} has been split, so only its parts can be had")]
    Split { device: String },
    #[error("device {device} is unhealthy: {message}")]
    Unhealthy { device: String, message: String },
    #[error("device {device} is being reset")]
    InReset { device: String },
    #[error(transparent)]
    Settings(#[from] EnvError),
    #[error("its requests have device {device} with different values of {setting}")]
    SettingsDiffer { device: String, setting: String },
    #[error(
        "the setting {setting} changes all of device {device}, which other claims may have too; \
         take the whole device, or have an admin set it in the DeviceClass"
    )]
    TenantSettingOnSharedDevice { device: String, setting: String },
    #[error(transparent)]
    Share(#[from] ShareRefusal),
    #[error(transparent)]
    Passthrough(#[from] PassthroughRefusal),
    /// The family cannot give this set of devices to one container.
    #[error(transparent)]
    Set(#[from] Unsupported),
}

/// Returns the first reason to refuse the record, if there is any.
pub fn find_refusal(
    record: &Record,
    allocation: &Allocation,
    sources: &Sources,
    families: &Families,
) -> Option<Refusal> {
    let inventory = sources.inventory.borrow().clone();
    // Admin access holds nothing and skips the later checks. It is for looking at devices, and at
    // broken ones most of all.
    let known = inventory.devices().chain(inventory.on_demand());
    let held = Vec::from_iter(known.filter(|device| record.holds(&device.name)));
    let is_passed = record.grants.iter().any(|grant| grant.config.passthrough);
    check_served(record, sources, &inventory)
        .and_then(|()| check_condition(&held, allocation, sources, &inventory))
        .and_then(|()| Ok(passthrough::check(record, &held)?))
        .and_then(|()| Ok(shares::check_resolved(record, &inventory)?))
        .and_then(|()| Ok(shares::check(record, allocation, &held)?))
        .and_then(|()| check_settings_suit(record, &inventory, families))
        .and_then(|()| check_device_wide_settings(record, allocation))
        // The rules for sets are those of the host's runtime, which a virtual machine does not use.
        .and_then(|()| if is_passed { Ok(()) } else { check_sets(&held, families) })
        .err()
}

fn check_served(record: &Record, sources: &Sources, inventory: &Inventory) -> Result<(), Refusal> {
    let is_handed_back =
        |device: &&String| sources.serving.borrow().role_of(device) == Some(Role::Off);
    if let Some(device) = record.held().find(is_handed_back) {
        return Err(Refusal::HandedBack { device: device.clone() });
    }
    let config = sources.config.borrow().clone();
    let mut granted = (record.grants.iter())
        .flat_map(|grant| [&grant.device, physical_name(&grant.device)])
        .filter_map(|name| inventory.find(name));
    match granted.find(|device| config.excludes(device)) {
        Some(device) => Err(Refusal::Excluded { device: device.name.clone() }),
        None => Ok(()),
    }
}

fn check_condition(
    held: &[&Device],
    allocation: &Allocation,
    sources: &Sources,
    inventory: &Inventory,
) -> Result<(), Refusal> {
    for device in held {
        let Device { name, only_in_parts, vitals, .. } = device;
        if *only_in_parts {
            return Err(Refusal::Split { device: name.clone() });
        }
        let health = inventory.health(name);
        // Any tenant can write a toleration, and this fault protects the other tenants.
        let exposes_others = vitals.signals.iter().any(|signal| signal.code == NOT_CLEARED)
            && !sources.config.borrow().node.ignores(device, NOT_CLEARED);
        let is_barred = |reason| exposes_others || !allocation::tolerates(allocation, name, reason);
        if health.reason.is_some_and(is_barred) {
            return Err(Refusal::Unhealthy { device: name.clone(), message: health.message });
        }
    }
    Ok(())
}

/// Building the spec would find this too, but only after the devices are reserved. A setting that
/// cannot be made cannot be undone either, so it must never reach the ledger.
fn check_settings_suit(
    record: &Record,
    inventory: &Inventory,
    families: &Families,
) -> Result<(), Refusal> {
    for grant in record.holding() {
        if let Some(family) = families.of_device(&grant.device)
            && let Some(device) = inventory.find(&grant.device)
        {
            env::of_settings(family.as_ref(), device, grant)?;
        }
    }
    Ok(())
}

/// Without this check, the first tenant on a shared device would choose its settings for all the
/// others, or shut them out.
fn check_device_wide_settings(record: &Record, allocation: &Allocation) -> Result<(), Refusal> {
    for grant in record.holding() {
        let Some(setting) = grant.device_wide.keys().next().cloned() else { continue };
        let whole = physical_name(&grant.device);
        let mut beside = record.holding().filter(|other| physical_name(&other.device) == whole);
        if beside.any(|other| other.device_wide != grant.device_wide) {
            return Err(Refusal::SettingsDiffer { device: whole.into(), setting });
        }
        let has_whole_device = whole == grant.device
            && grant.share.as_ref().is_none_or(|share| share.amount >= share.total);
        if !has_whole_device && allocation::has_tenant_setting(allocation, grant) {
            return Err(Refusal::TenantSettingOnSharedDevice { device: whole.into(), setting });
        }
    }
    Ok(())
}

fn check_sets(held: &[&Device], families: &Families) -> Result<(), Refusal> {
    for family in families.iter() {
        let of_family = held.iter().filter(|device| is_of_family(&device.name, family.name()));
        let set = Vec::from_iter(of_family.copied());
        if !set.is_empty()
            && let Some(unsupported) = family.refuse_set(&set)
        {
            return Err(unsupported.into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use polydra_ledger::Grant;
    use polydra_model::{DRIVER, Share};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tenant_chooses_a_device_wide_setting_only_for_a_device_that_is_all_its_own() {
        let grant = |device: &str, pace: &str| Grant {
            device: device.into(),
            device_wide: [("pace".into(), pace.into())].into(),
            ..Grant::default()
        };
        let half = Grant { share: Some(Share::of_replica(0, 2)), ..grant("gpu", "slow") };
        let (device, setting) = (|| "gpu".to_owned(), || "pace".to_owned());
        let shared = Refusal::TenantSettingOnSharedDevice { device: device(), setting: setting() };
        let differ = Refusal::SettingsDiffer { device: device(), setting: setting() };
        for (source, grants, expected) in [
            ("FromClaim", vec![grant("gpu", "slow")], Ok(())),
            ("FromClaim", vec![half.clone()], Err(shared.clone())),
            ("FromClaim", vec![grant("gpu--1", "slow")], Err(shared)),
            ("FromClass", vec![half], Ok(())),
            ("FromClass", vec![grant("gpu--1", "slow"), grant("gpu--2", "fast")], Err(differ)),
        ] {
            let parameters = json!({"settings": {"acme": {"pace": "slow"}}});
            let opaque = json!({"driver": DRIVER, "parameters": parameters});
            let allocation = json!({"devices": {"config": [{"source": source, "opaque": opaque}]}});
            let allocation = serde_json::from_value(allocation).unwrap();
            let record = Record::new("uid", "team", "claim", grants);
            assert_eq!(check_device_wide_settings(&record, &allocation), expected, "{record:?}");
        }
    }
}
