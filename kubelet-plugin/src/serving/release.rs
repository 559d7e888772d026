//! Confirms that a withdrawn device was not taken at the last moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_api::node_status::Mode;
use polydra_model::DRIVER;
use polydra_slices::ResourceApi;
use tokio::time::{Instant, timeout};

/// For an Allocate call that was under way.
const PLUGIN_WAIT: Duration = Duration::from_secs(1);
/// For a scheduler that had chosen the device, and has yet to write that in the claim.
const DRA_WAIT: Duration = Duration::from_secs(3);
/// Claims cannot be listed by node, so this is asked seldom, and only in a migration.
const BETWEEN_LISTS: Duration = Duration::from_secs(5);
const LIST_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Releases {
    /// Since when each device has been both withdrawn from that side and without a holder.
    idle: BTreeMap<(String, &'static str), Instant>,
    /// The driver and name of the node's allocated devices, as of when the list began.
    allocated: Option<(Instant, BTreeSet<(String, String)>)>,
    asked: Option<Instant>,
}

impl Releases {
    /// Takes the devices that are idle now, with their sides, and returns those that may move.
    pub async fn confirm(
        &mut self,
        idle: Vec<(String, Mode)>,
        api: Option<&ResourceApi>,
        node: &str,
    ) -> BTreeSet<String> {
        let since = |(name, side): &(String, Mode)| {
            let key = (name.clone(), side.as_str());
            let since = self.idle.get(&key).copied().unwrap_or_else(Instant::now);
            (key, since)
        };
        self.idle = idle.iter().map(since).collect();
        let is_on_dra = |side: &str| side == Mode::Dra.as_str() && api.is_some();
        if self.idle.iter().any(|((_, side), since)| is_on_dra(side) && since.elapsed() > DRA_WAIT)
        {
            self.list(api, node).await;
        }
        let is_released = |((name, side), since): &(&(String, &str), &Instant)| {
            if is_on_dra(side) {
                self.allocated.as_ref().is_some_and(|(time, _)| *time > **since + DRA_WAIT)
                    && !self.is_allocated(name)
            } else {
                since.elapsed() > PLUGIN_WAIT
            }
        };
        self.idle.iter().filter(is_released).map(|((name, _), _)| name.clone()).collect()
    }

    pub fn is_allocated(&self, device: &str) -> bool {
        let mut allocated = self.allocated.iter().flat_map(|(_, all)| all);
        allocated.any(|(driver, name)| driver == DRIVER && name == device)
    }

    /// The drivers that have allocated devices here, if that was asked since `since`.
    pub fn claiming_drivers(&self, since: Instant) -> Option<impl Iterator<Item = &String>> {
        let (_, all) = self.allocated.as_ref().filter(|(time, _)| *time >= since)?;
        Some(all.iter().map(|(driver, _)| driver))
    }

    pub async fn list(&mut self, api: Option<&ResourceApi>, node: &str) {
        if self.asked.is_some_and(|time| time.elapsed() < BETWEEN_LISTS) {
            return;
        }
        let began = *self.asked.insert(Instant::now());
        match allocated(api, node).await {
            Ok(allocated) => self.allocated = Some((began, allocated)),
            Err(error) => tracing::warn!("cannot list the claims: {error:#}"),
        }
    }
}

async fn allocated(api: Option<&ResourceApi>, node: &str) -> Result<BTreeSet<(String, String)>> {
    let Some(api) = api else { return Ok(BTreeSet::new()) };
    let claims = api.all_claims(|claim| claim.devices_in(node).next().is_some());
    let claims =
        timeout(LIST_DEADLINE, claims).await.context("the API server did not answer")??;
    let devices = claims.iter().flat_map(|claim| claim.devices_in(node));
    Ok(devices.map(|(driver, device)| (driver.into(), device.into())).collect())
}
