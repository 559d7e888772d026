//! Whether pods can get the node's devices yet, which is when its start-up taint may go.

use polydra_api::node_status::{FamilyState, HealthState, Mode};
use polydra_model::{DRIVER, Device, Discovery, is_of_family, is_within};

use super::decide::Decision;
use super::facts::Facts;
use super::view::View;
use crate::state::checks::Check;

/// What a new node is waiting for. It completes the sentence "the node keeps its taint while".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartupObstacle {
    #[error("a family's driver has not answered, or the family is paused")]
    Discovery,
    #[error("the agent's check {} has not passed", .0.name())]
    Check(Check),
    #[error("its devices are changing API or driver")]
    Migration,
    #[error("its {family} devices {obstacle}")]
    Family { family: &'static str, obstacle: FamilyObstacle },
}

/// Why pods cannot get a family's devices yet. It completes the sentence "its devices".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FamilyObstacle {
    #[error("have no working driver")]
    NoDriver,
    #[error("are all unhealthy")]
    AllUnhealthy,
    #[error("are being partitioned")]
    BeingPartitioned,
    #[error("have not reached the scheduler")]
    NotPublished,
    #[error("are not yet offered by their vendor's driver")]
    NotOfferedByVendor,
    #[error("are not served")]
    NotServed,
}

/// Returns what the node still waits for. A node without accelerators waits only for discovery and
/// for the agent's checks.
pub fn obstacle(facts: &Facts, view: &View, decision: &Decision) -> Option<StartupObstacle> {
    if facts.inventory.is_in_doubt() {
        return Some(StartupObstacle::Discovery);
    }
    if let Some(check) = facts.failing_check {
        return Some(StartupObstacle::Check(check));
    }
    if decision.needs_taint {
        return Some(StartupObstacle::Migration);
    }
    facts.inventory.discoveries().find_map(|(family, found)| {
        let obstacle = family_obstacle(family, found, facts, view, decision)?;
        Some(StartupObstacle::Family { family, obstacle })
    })
}

fn family_obstacle(
    family: &str,
    found: &Discovery,
    facts: &Facts,
    view: &View,
    decision: &Decision,
) -> Option<FamilyObstacle> {
    if found.devices.is_empty() {
        // Hardware whose kernel driver is still loading shows only as a problem that names it.
        let has_hardware = found.problems.iter().any(|problem| problem.device.is_some());
        return has_hardware.then_some(FamilyObstacle::NoDriver);
    }
    let status = decision.families.iter().find(|status| status.name == family);
    match status.map(|status| status.state) {
        Some(FamilyState::Served) => served_obstacle(family, found, facts, view, decision),
        Some(FamilyState::LeftToVendor) => {
            let is_offered = view.families.iter().filter(|seen| seen.name == family).any(|seen| {
                seen.resources.iter().any(|resource| view.is_allocatable(resource))
                    || !seen.evidence.dra_drivers.is_empty()
            });
            (!is_offered).then_some(FamilyObstacle::NotOfferedByVendor)
        }
        _ => Some(FamilyObstacle::NotServed),
    }
}

fn served_obstacle(
    family: &str,
    found: &Discovery,
    facts: &Facts,
    view: &View,
    decision: &Decision,
) -> Option<FamilyObstacle> {
    let offered: Vec<_> =
        found.devices.iter().filter(|device| facts.availability.offers(device)).collect();
    if offered.is_empty() {
        return None;
    }
    let is_healthy =
        |device: &&Device| facts.inventory.health(&device.name).state == HealthState::Healthy;
    let healthy: Vec<_> = offered.iter().copied().filter(is_healthy).collect();
    if healthy.is_empty() {
        return Some(FamilyObstacle::AllUnhealthy);
    }
    if offered.iter().any(|device| facts.availability.awaits_layout(&device.name)) {
        return Some(FamilyObstacle::BeingPartitioned);
    }
    let has_reached_scheduler = match decision.stored.mode {
        Mode::Dra => (facts.pools.known().into_iter().flatten())
            .filter(|pool| pool.driver == DRIVER)
            .flat_map(|pool| &pool.devices)
            .filter(|name| is_of_family(name, family))
            .any(|name| healthy.iter().any(|device| is_within(name, &device.name))),
        Mode::DevicePlugin => (healthy.iter().filter_map(|device| device.listing.as_ref()))
            .all(|listing| view.is_allocatable(&listing.resource)),
    };
    (!has_reached_scheduler).then_some(FamilyObstacle::NotPublished)
}
