//! The rules under `passthrough`, which say which devices a virtual machine may have.

use std::collections::BTreeSet;

use polydra_families::Families;
use polydra_model::pci::{self, Function, Locality};
use polydra_model::vfio::{Group, Loan, Obstacle, PARTITION, Passthrough, is_on_vfio};
use polydra_model::{
    Device, Discovery, Family, Host, Problem, is_of_family, is_within, physical_name,
};
use serde::Deserialize;

use crate::field_error::FieldError;
use crate::matcher::{self, Matcher};
use crate::partition_rule;

/// A rule as the admin wrote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Written {
    devices: Option<matcher::Written>,
}

pub fn new(written: Written, families: &Families) -> Result<Matcher, FieldError> {
    let devices = Matcher::of_rule(written.devices, families)?;
    let set_later = ["stack", "shared", "enforced", "passthrough"];
    match set_later.iter().find(|name| devices.asks_for(name)) {
        Some(name) => Err(FieldError::at(
            format!("devices.{name}"),
            "not known until the rules under passthrough have been applied",
        )),
        None => Ok(devices),
    }
}

/// Whether a rule chooses the device, or chose it before it was lent and lost some attributes.
pub fn chooses(rule: &Matcher, device: &Device) -> bool {
    device.passthrough == Passthrough::Lent || partition_rule::matches_whole_of(rule, device)
}

/// Marks the devices that may be passed through, and adds those that are on VFIO now.
pub fn offer(
    rules: &[Matcher],
    host: &Host,
    family: &dyn Family,
    lent: &[Loan],
    held: &BTreeSet<String>,
    found: &mut Discovery,
) {
    let is_unlisted = |name: &&String| {
        is_of_family(name, family.name())
            && found.devices.iter().chain(&found.on_demand).all(|device| device.name != **name)
    };
    // A holder keeps a device that an admin has bound, even after its rule has gone.
    let missing = BTreeSet::from_iter(held.iter().filter(is_unlisted));
    if rules.is_empty() && lent.is_empty() && missing.is_empty() {
        return;
    }
    let is_chosen = |device: &Device| rules.iter().any(|rule| chooses(rule, device));
    let functions = pci::functions(host);
    let is_lent = |function: &Function| lent.iter().any(|loan| loan.address == function.address);
    let mut away = Vec::new();
    for function in &functions {
        let is_listed = found.devices.iter().any(|device| device.address == Some(function.address));
        let device = match lent.iter().find(|loan| loan.address == function.address) {
            Some(loan) => Some(loan.device()),
            None if is_listed => None,
            None => bound_by_admin(family, function)
                .filter(|device| is_chosen(device) || missing.contains(&device.name)),
        };
        away.extend(device.map(|device| (device, function)));
    }
    if found.is_out_of_reach() {
        // A host for virtual machines need not have the vendor's driver at all.
        let mut owned = functions.iter().filter(|function| owns(family, function));
        if away.is_empty() || !owned.all(|function| is_lent(function) || is_on_vfio(function)) {
            return;
        }
        *found = Discovery::default();
    }
    away.iter().for_each(|(device, _)| forget(found, &device.name));
    mark(host, found, is_chosen);
    for (mut device, function) in away {
        device.locality = Locality { near_rdma_nic: false, ..Locality::of(host, function) };
        // Nothing on the host can see its faults, so those that it had must not end.
        device.vitals.partial = device.passthrough == Passthrough::Lent;
        match obstacle_as_it_stands(host, function).filter(|_| !is_lent(function)) {
            Some(obstacle) => found.problems.push(refusal(&device.name, obstacle)),
            None => {
                let place = found.devices.iter().position(|other| other.address > device.address);
                found.devices.insert(place.unwrap_or(found.devices.len()), device);
            }
        }
    }
}

/// Takes the offer back from each device that the config has since made shared.
pub fn withdraw_shared(found: &mut Discovery) {
    for device in &mut found.devices {
        if device.sharing.is_some() && device.passthrough == Passthrough::OnRequest {
            device.passthrough = Passthrough::No;
            found.problems.push(refusal(&device.name, "it is shared"));
        }
    }
}

fn owns(family: &dyn Family, function: &Function) -> bool {
    family.ownership().is_some_and(|ownership| ownership.owns_function(function))
}

fn bound_by_admin(family: &dyn Family, function: &Function) -> Option<Device> {
    let ownership =
        family.ownership().filter(|_| is_on_vfio(function) && owns(family, function))?;
    let device = ownership.identify(function)?;
    Some(Device { partition: PARTITION.into(), passthrough: Passthrough::Only, ..device })
}

fn obstacle_as_it_stands(host: &Host, function: &Function) -> Option<Obstacle> {
    let lacks_reset = || (!function.dir.join("reset").exists()).then_some(Obstacle::NoReset);
    Group::of(host, function).err().or_else(lacks_reset)
}

/// Drops what the family has said of a device that its driver does not have, or is losing.
fn forget(found: &mut Discovery, whole: &str) {
    found.devices.retain(|device| !is_within(&device.name, whole));
    found.on_demand.retain(|part| !is_within(&part.name, whole));
    found.layouts_due.remove(whole);
    found
        .problems
        .retain(|problem| !problem.device.as_ref().is_some_and(|name| is_within(name, whole)));
}

/// Offers each chosen device that has its own driver, or says why it cannot be offered.
fn mark(host: &Host, found: &mut Discovery, is_chosen: impl Fn(&Device) -> bool) {
    let parts = found.devices.iter().chain(&found.on_demand).filter(|part| part.parent.is_some());
    let split = parts.map(|part| physical_name(&part.name).to_owned());
    let split = BTreeSet::from_iter(split.chain(found.layouts_due.keys().cloned()));
    let addresses = Vec::from_iter(found.devices.iter().map(|device| device.address));
    let mut problems = Vec::new();
    for device in found.devices.iter_mut().filter(|device| is_chosen(device)) {
        let function = device.address.and_then(|address| pci::function(host, address));
        let Some(function) = function else { continue };
        let whole = physical_name(&device.name).to_owned();
        if device.only_in_parts || split.contains(&whole) {
            problems.push(refusal(&whole, "it is split into partitions"));
        } else if addresses.iter().filter(|other| **other == device.address).count() > 1 {
            problems.push(refusal(&whole, "another device is on the same PCI function"));
        } else if let Err(obstacle) = Group::of(host, &function) {
            problems.push(refusal(&whole, obstacle));
        } else {
            device.passthrough = Passthrough::OnRequest;
        }
    }
    problems.dedup();
    found.problems.extend(problems);
}

fn refusal(device: &str, cause: impl std::fmt::Display) -> Problem {
    Problem {
        device: Some(device.into()),
        message: format!("not offered for passthrough: {cause}"),
    }
}
