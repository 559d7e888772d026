//! Whether pods can get the node's devices yet, which is when its start-up taint may go.

use polydra_api::node_status::{FamilyState, HealthState, Mode};
use polydra_model::{DRIVER, Device, Discovery, is_of_family, is_within};

use super::decide::Decision;
use super::gather::Facts;
use super::view::View;
use crate::state::checks::Checks;

/// What the node still waits for. One without accelerators waits only for discovery and the checks.
pub fn obstacle(
    facts: &Facts,
    view: &View,
    decision: &Decision,
    checks: &Checks,
) -> Option<String> {
    let inventory = facts.inventory;
    if inventory.is_in_doubt() {
        return Some("a family's driver has not answered, or the family is paused".into());
    }
    if let Some((check, _)) = checks.all().into_iter().find(|(_, outcome)| !outcome.is_passing()) {
        return Some(format!("the agent's check {} has not passed", check.name()));
    }
    if decision.needs_taint {
        return Some("its devices are changing API or driver".into());
    }
    inventory.discoveries().find_map(|(family, found)| {
        let cause = family_obstacle(family, found, facts, view, decision)?;
        Some(format!("its {family} devices {cause}"))
    })
}

fn family_obstacle(
    family: &str,
    found: &Discovery,
    facts: &Facts,
    view: &View,
    decision: &Decision,
) -> Option<&'static str> {
    if found.devices.is_empty() {
        // Hardware whose kernel driver is still loading shows only as a problem that names it.
        let has_hardware = found.problems.iter().any(|problem| problem.device.is_some());
        return has_hardware.then_some("have no working driver");
    }
    let devices: Vec<_> =
        found.devices.iter().filter(|device| facts.sources.offers(device)).collect();
    let is_counted =
        |resource: &String| view.allocatable.get(resource).is_some_and(|count| *count > 0);
    match decision.families.iter().find(|status| status.name == family).map(|status| status.state) {
        Some(FamilyState::Served) if devices.is_empty() => None,
        Some(FamilyState::Served) => {
            let is_healthy = |device: &&&Device| {
                facts.inventory.health(&device.name).state == HealthState::Healthy
            };
            let healthy: Vec<_> = devices.iter().filter(is_healthy).collect();
            let pools = facts.pools.into_iter().flatten().filter(|pool| pool.driver == DRIVER);
            let published: Vec<_> = pools
                .flat_map(|pool| &pool.devices)
                .filter(|name| is_of_family(name, family))
                .collect();
            let is_offered = match decision.stored.mode {
                Mode::Dra => healthy
                    .iter()
                    .any(|device| published.iter().any(|name| is_within(name, &device.name))),
                Mode::DevicePlugin => healthy
                    .iter()
                    .filter_map(|device| device.listing.as_ref())
                    .all(|listing| is_counted(&listing.resource)),
            };
            if healthy.is_empty() {
                Some("are all unhealthy")
            } else if devices.iter().any(|device| facts.sources.awaits_layout(&device.name)) {
                Some("are being partitioned")
            } else {
                (!is_offered).then_some("have not reached the scheduler")
            }
        }
        Some(FamilyState::LeftToVendor) => {
            let is_offered = view.families.iter().filter(|seen| seen.name == family).any(|seen| {
                seen.resources.iter().any(is_counted) || !seen.signs.dra_drivers.is_empty()
            });
            (!is_offered).then_some("are not yet offered by their vendor's driver")
        }
        _ => Some("are not served"),
    }
}
