//! Gathers what the plan must know of one whole device.

use std::collections::BTreeSet;

use polydra_api::node_status::{HealthState, Holder};
use polydra_model::{Device, Family, Remedy, physical_name};

use super::plan::{Facts, Presence};
use crate::discovery::health::resets::{Record, WORN_OUT};
use crate::discovery::health::serial;
use crate::state::inventory::Inventory;
use crate::state::serving::Role;
use crate::state::sources::Sources;

/// The device and its partitions, as they are found or were last seen.
pub fn known_forms(inventory: &Inventory, whole: &str) -> Vec<Device> {
    let installed = inventory.installed(std::iter::empty()).into_iter();
    let within = installed.filter(|(name, _)| physical_name(name) == whole);
    within.filter_map(|(_, entry)| entry.device.cloned()).collect()
}

/// The whole device, and then the others that its reset reaches.
pub fn members(inventory: &Inventory, family: &dyn Family, whole: &str) -> Vec<String> {
    let reaches = |device: &Device| {
        family.resetting().is_some_and(|resetting| resetting.reaches_island(device))
    };
    let forms = known_forms(inventory, whole).into_iter();
    let island = forms.filter(reaches).find_map(|device| device.island);
    let installed = inventory.installed(std::iter::empty());
    // A device on VFIO no longer shows its links, so it may be in any island of its family.
    let may_be_linked = |device: &&Device| device.island == island || device.passthrough.is_away();
    let of_family = installed.values().filter(|entry| entry.family == family.name());
    let beside = (of_family.filter_map(|entry| entry.device))
        .filter(|device| island.is_some() && may_be_linked(device))
        .map(|device| physical_name(&device.name).to_owned());
    let others = BTreeSet::from_iter(beside.filter(|name| name != whole));
    [whole.to_owned()].into_iter().chain(others).collect()
}

pub fn gather(sources: &Sources, family: Option<&dyn Family>, whole: &str) -> Facts {
    let (inventory, node) = (sources.inventory.borrow().clone(), sources.node.borrow().clone());
    let request = node.reset_requests.get(whole).cloned();
    let Some(family) = family else {
        return Facts { request, obstacle: Some(NO_SUCH_DEVICE.into()), ..Facts::default() };
    };
    let faults = inventory.persisting_faults().filter(|(name, _)| *name == whole);
    let faults = Vec::from_iter(faults.flat_map(|(_, faults)| faults));
    let remedy_for = |code: &str| match code {
        WORN_OUT => Some(Remedy::Replacement),
        _ => family.resetting()?.remedy(code),
    };
    let evidence = faults.iter().map(|(code, detail)| format!("{detail} ({code})"));
    let forms = known_forms(&inventory, whole);
    let members = members(&inventory, family, whole);
    let reservation = members.iter().find_map(|member| {
        let cordon = node.cordons.within(member).map(|cordon| cordon.describe());
        let is_destroyed = |form: &Device| {
            form.parent.is_some()
                && family.resetting().is_some_and(|resetting| resetting.destroys(form))
        };
        match cordon {
            Some(cordon) => Some(format!("{member} is {cordon}")),
            None => known_forms(&inventory, member).iter().any(is_destroyed).then(|| {
                format!("that would destroy partitions of {member} that Polydra did not make")
            }),
        }
    });
    Facts {
        remedy: faults.iter().filter_map(|(code, _)| remedy_for(code)).max(),
        evidence: Vec::from_iter(evidence).join("; "),
        presence: presence(&inventory, whole),
        serial: forms.iter().find_map(serial).unwrap_or_default().into(),
        request,
        obstacle: obstacle(sources, &inventory, family, whole, &members),
        reservation,
        ..Facts::default()
    }
}

/// The first of the neighbours that a reset has reached, which is not found now.
pub fn missing_neighbour(inventory: &Inventory, record: &Record) -> Option<String> {
    let mut neighbours = record.members.iter().skip(1).map(|member| &member.name);
    neighbours.find(|name| presence(inventory, name) == Presence::Missing).cloned()
}

const NO_SUCH_DEVICE: &str = "the node has no such device";

fn presence(inventory: &Inventory, whole: &str) -> Presence {
    let found = inventory.devices().filter(|device| physical_name(&device.name) == whole);
    let states = Vec::from_iter(found.map(|device| inventory.health(&device.name).state));
    if !inventory.can_reach(whole) {
        Presence::Unknown
    } else if states.is_empty() {
        Presence::Missing
    } else if states.iter().all(|state| *state == HealthState::Healthy) {
        Presence::Healthy
    } else {
        Presence::Unhealthy
    }
}

fn obstacle(
    sources: &Sources,
    inventory: &Inventory,
    family: &dyn Family,
    whole: &str,
    members: &[String],
) -> Option<String> {
    let installed = inventory.installed(std::iter::empty());
    if !installed.keys().any(|name| physical_name(name) == whole) {
        return Some(NO_SUCH_DEVICE.into());
    }
    let Some(resetting) = family.resetting() else {
        return Some(format!("Polydra cannot reset {} devices", family.name()));
    };
    if !inventory.is_discovered(whole) {
        return Some("its family is paused or turned off".into());
    }
    // Only the ledger of a family that Polydra serves has all the holders.
    if sources.serving.borrow().role_of(whole) != Some(Role::Serving) {
        return Some("Polydra does not serve its family on this node".into());
    }
    if known_forms(inventory, whole).is_empty() && !resetting.spares_open_devices() {
        return Some("it is not found, so it is not known what its reset would reach".into());
    }
    let holders = sources.holders.borrow();
    members.iter().find_map(|member| {
        let within = holders.iter().filter(|(name, _)| physical_name(name) == member);
        let holder = within.flat_map(|(_, holders)| holders).find(|holder| !holder.admin_access);
        let is_away = |form: &Device| form.passthrough.is_away();
        let cause = match holder {
            Some(holder) => format!("is held by {}", name_of(holder)),
            None if known_forms(inventory, member).iter().any(is_away) => "is bound to VFIO".into(),
            None => return None,
        };
        Some(about(member, whole, &cause))
    })
}

/// Completes `cause`, such as `is held`, for the device itself or for a neighbour.
pub fn about(member: &str, whole: &str, cause: &str) -> String {
    match member == whole {
        true => format!("it {cause}"),
        false => format!("its reset would reach {member}, which {cause}"),
    }
}

fn name_of(Holder { namespace, claim, pod, .. }: &Holder) -> String {
    match (claim.as_str(), pod.as_str()) {
        ("", "") => "a pod".into(),
        ("", pod) => format!("pod {namespace}/{pod}"),
        (claim, _) => format!("claim {namespace}/{claim}"),
    }
}
