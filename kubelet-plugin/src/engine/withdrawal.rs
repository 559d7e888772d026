//! Confirms that a device which was withdrawn from the ResourceSlices has not been allocated at the
//! last moment. A new partition layout and a migration to the device plugin both wait for this.
//!
//! A claim that the scheduler has allocated is in no ledger until the kubelet prepares it. So the
//! caller withdraws the device, waits for [`SCHEDULER_WAIT`], and then lists the cluster's claims.
//! The wait is a heuristic, since nothing shows what a scheduler is about to write. A claim that
//! comes later still is stopped when it is prepared.

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_kubernetes::{ApiError, PublishedDevices};
use polydra_model::{DRIVER, is_within};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout};

use crate::state::dra_api::Dra;
use crate::state::pacer::Pacer;

/// The time for a scheduler that has already chosen a device to write that into the claim.
pub const SCHEDULER_WAIT: Duration = Duration::from_secs(3);
/// Claims cannot be listed by node, so the cost of a list grows with the cluster.
const LONGEST_BETWEEN_LISTS: Duration = Duration::from_secs(120);
const LIST_DEADLINE: Duration = Duration::from_secs(30);

/// A device of this node that a claim has been allocated, by any DRA driver.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocatedDevice {
    pub driver: String,
    pub name: String,
}

pub type AllocatedDevices = BTreeSet<AllocatedDevice>;

/// What the claims say of a withdrawn device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// No list has begun long enough after the withdrawal.
    Unconfirmed,
    Free,
    /// A claim has the device, or its partition, of this name.
    Allocated(String),
}

/// The latest list of the claims, and when the next may begin. It reads no clock and does no I/O.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimListing {
    pacer: Pacer,
    latest: Option<Listed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Listed {
    began: Instant,
    allocated: AllocatedDevices,
}

impl Default for ClaimListing {
    fn default() -> Self {
        Self { pacer: Pacer::up_to(LONGEST_BETWEEN_LISTS), latest: None }
    }
}

impl ClaimListing {
    /// Lets the next list begin as early as any may. Call this when a device is newly withdrawn.
    pub fn hurry(&mut self) {
        self.pacer.hurry();
    }

    /// Returns whether a list may begin now, and if so counts it as begun.
    pub fn take_turn(&mut self, now: Instant) -> bool {
        self.pacer.take_turn(now)
    }

    /// Stores the result of a [`list_allocated`] that began at this time.
    pub fn record(&mut self, began: Instant, allocated: AllocatedDevices) {
        self.latest = Some(Listed { began, allocated });
    }

    /// The result of the latest list, unless that began before `time`.
    pub fn listed_since(&self, time: Instant) -> Option<&AllocatedDevices> {
        self.latest.as_ref().filter(|listed| listed.began >= time).map(|listed| &listed.allocated)
    }

    /// Whether a claim has one of our devices, which has been in no slice since `withdrawn_at`.
    pub fn verdict(&self, device: &str, withdrawn_at: Instant) -> Verdict {
        let Some(allocated) = self.listed_since(withdrawn_at + SCHEDULER_WAIT) else {
            return Verdict::Unconfirmed;
        };
        allocated
            .iter()
            .find(|allocated| allocated.driver == DRIVER && is_within(&allocated.name, device))
            .map_or(Verdict::Free, |allocated| Verdict::Allocated(allocated.name.clone()))
    }
}

/// Whether one of our slices offers the device or a partition of it. Unknown slices may do so.
pub fn is_published(slices: Option<&[PublishedDevices]>, device: &str) -> bool {
    slices.is_none_or(|slices| {
        let ours = slices.iter().filter(|slice| slice.driver == DRIVER);
        ours.flat_map(|slice| &slice.devices).any(|name| is_within(name, device))
    })
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("the API server did not answer: {0}")]
    Timeout(Elapsed),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Lists the cluster's claims for what they have on this node. Without DRA, they have nothing.
pub async fn list_allocated(dra: Option<&Dra>, node: &str) -> Result<AllocatedDevices, ListError> {
    let Some(Dra { api, .. }) = dra else { return Ok(AllocatedDevices::new()) };
    let claims = api.list_claims(|claim| claim.devices_in(node).next().is_some());
    let claims = timeout(LIST_DEADLINE, claims).await.map_err(ListError::Timeout)??;
    let results = claims.iter().flat_map(|claim| claim.devices_in(node));
    Ok(results
        .map(|result| AllocatedDevice {
            driver: result.driver.clone(),
            name: result.device.clone(),
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_that_began_after_the_wait_says_whether_a_device_is_free() {
        let withdrawn_at = Instant::now();
        for (seconds_later, driver, name, expected) in [
            (2, DRIVER, "gpu-2", Verdict::Unconfirmed),
            (3, DRIVER, "gpu-10", Verdict::Free),
            (3, "other", "gpu-1", Verdict::Free),
            (3, DRIVER, "gpu-1--half", Verdict::Allocated("gpu-1--half".into())),
        ] {
            let mut listing = ClaimListing::default();
            assert_eq!(listing.verdict("gpu-1", withdrawn_at), Verdict::Unconfirmed);
            let allocated = AllocatedDevice { driver: driver.into(), name: name.into() };
            listing.record(withdrawn_at + Duration::from_secs(seconds_later), [allocated].into());
            assert_eq!(listing.verdict("gpu-1", withdrawn_at), expected, "{driver} {name}");
        }
    }

    #[test]
    fn a_device_counts_as_published_while_the_slices_are_unknown() {
        let slice = |driver: &str| {
            [PublishedDevices {
                driver: driver.into(),
                devices: vec!["gpu-1--half".into()],
                ..Default::default()
            }]
        };
        assert!(is_published(None, "gpu-1") && is_published(Some(&slice(DRIVER)), "gpu-1"));
        assert!(!is_published(Some(&slice("other")), "gpu-1"));
    }
}
