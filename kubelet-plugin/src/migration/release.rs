//! Confirms that a withdrawn device was not taken at the last moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use polydra_api::node_status::Mode;
use polydra_model::{DRIVER, is_within};
use tokio::time::Instant;

use super::Role;
use super::gather::Facts;
use super::view::View;
use crate::engine::withdrawal;
use crate::state::dra_api::Dra;
use crate::state::pacer::Pacer;

/// For an Allocate call that was under way.
const PLUGIN_WAIT: Duration = Duration::from_secs(1);
/// For a scheduler that had chosen the device, and has yet to write that in the claim.
pub const DRA_WAIT: Duration = Duration::from_secs(3);
/// Claims cannot be listed by node, so this is asked seldom, and only in a migration.
pub const BETWEEN_LISTS: Duration = Duration::from_secs(120);

pub struct Releases {
    /// The devices that are withdrawn from this side and have no holder, and since when.
    idle: BTreeMap<String, (Mode, Instant)>,
    /// Since when a takeover has waited to hear of a rival's claims.
    rivals_since: Option<Instant>,
    /// The driver and name of the node's allocated devices, as of when the list began.
    allocated: Option<(Instant, BTreeSet<(String, String)>)>,
    pace: Pacer,
}

impl Default for Releases {
    fn default() -> Self {
        Self {
            idle: BTreeMap::new(),
            rivals_since: None,
            allocated: None,
            pace: Pacer::up_to(BETWEEN_LISTS),
        }
    }
}

impl Releases {
    pub fn ask_for_rivals(&mut self, is_needed: bool) {
        if is_needed != self.rivals_since.is_some() {
            self.rivals_since = is_needed.then(Instant::now);
            self.pace.hurry();
        }
    }

    /// Fills in what is released and what is allocated. Returns whether a free device is on its way.
    pub async fn confirm(&mut self, view: &mut View, facts: &Facts<'_>, dra: Option<&Dra>) -> bool {
        let before = std::mem::take(&mut self.idle);
        for (name, side) in idle(view, facts) {
            let since = before.get(&name).filter(|(was, _)| *was == side).map(|(_, since)| *since);
            if since.is_none() {
                self.pace.hurry();
            }
            self.idle.insert(name, (side, since.unwrap_or_else(Instant::now)));
        }
        let is_ripe =
            |(side, since): &(Mode, Instant)| *side == Mode::Dra && since.elapsed() > DRA_WAIT;
        if (self.rivals_since.is_some() || self.idle.values().any(is_ripe))
            && self.pace.take_turn(Instant::now())
        {
            let began = Instant::now();
            match allocated(dra, &facts.node.owner.name).await {
                Ok(allocated) => self.allocated = Some((began, allocated)),
                Err(error) => tracing::warn!("cannot list the claims: {error:#}"),
            }
        }

        // A release from one side says nothing of the other, which a change of mode would ask.
        let keeps_mode = view.wanted_mode == facts.serving.mode();
        let mut is_moving = false;
        for family in &mut view.families {
            let stack = facts.families.named(family.name).and_then(|own| own.vendor_stack());
            let is_its = |driver: &String| {
                stack.is_some_and(|own| own.dra_drivers.contains(&driver.as_str()))
            };
            family.claiming_drivers = (self
                .rivals_since
                .and_then(|since| self.allocated_after(since)))
            .map(|all| all.iter().map(|(driver, _)| driver.clone()).filter(is_its).collect());
            for device in &mut family.devices {
                let Some((side, since)) = self.idle.get(&device.name) else { continue };
                let is_it = |(driver, name): &(String, String)| {
                    driver == DRIVER && is_within(name, &device.name)
                };
                let is_taken = match side {
                    Mode::Dra => {
                        self.allocated_after(*since + DRA_WAIT).map(|all| all.iter().any(is_it))
                    }
                    Mode::DevicePlugin => (since.elapsed() > PLUGIN_WAIT).then_some(false),
                };
                device.is_released = keeps_mode && is_taken == Some(false);
                device.is_claimed |= is_taken == Some(true);
                is_moving |= is_taken != Some(true);
            }
        }
        is_moving
    }

    fn allocated_after(&self, time: Instant) -> Option<&BTreeSet<(String, String)>> {
        self.allocated.as_ref().filter(|(began, _)| *began >= time).map(|(_, all)| all)
    }
}

/// The devices that should leave their side, and that neither it nor the ledger shows any more.
fn idle(view: &View, facts: &Facts) -> Vec<(String, Mode)> {
    let stored = &facts.serving.stored;
    let is_published = |name: &String| {
        let has_it = |pool: &polydra_slices::Pool| {
            pool.driver == DRIVER && pool.devices.iter().any(|own| is_within(own, name))
        };
        facts.pools.is_none_or(|pools| pools.iter().any(has_it))
    };
    let mut idle = Vec::new();
    for family in view.families.iter().filter(|own| stored.role(own.name) != Some(Role::Off)) {
        let target = stored.target_api(family.name);
        let is_current = family.resources.iter().all(|resource| view.count_is_current(resource));
        for device in &family.devices {
            let is_idle = |side: &&Mode| match side {
                _ if **side == target => false,
                Mode::Dra => !device.is_claimed && !is_published(&device.name),
                Mode::DevicePlugin => !device.is_admitted && is_current && view.doubt.is_none(),
            };
            let side = stored.device_apis.get(&device.name).filter(is_idle);
            idle.extend(side.map(|side| (device.name.clone(), *side)));
        }
    }
    idle
}

/// The driver and name of each device that is allocated on the node.
pub async fn allocated(dra: Option<&Dra>, node: &str) -> Result<BTreeSet<(String, String)>> {
    let allocated = withdrawal::list_allocated(dra, node).await?;
    Ok(allocated.into_iter().map(|device| (device.driver, device.name)).collect())
}
