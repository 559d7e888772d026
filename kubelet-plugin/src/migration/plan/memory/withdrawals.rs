//! Confirms that nobody took a device in the moment when it was withdrawn from its API.

use std::collections::BTreeMap;
use std::time::Duration;

use polydra_api::node_status::Mode;
use polydra_families::Families;
use polydra_kubernetes::PublishedDevices;
use tokio::time::Instant;

use crate::engine::withdrawal::{self, AllocatedDevices, ClaimListing, SCHEDULER_WAIT, Verdict};
use crate::migration::plan::facts::Source;
use crate::migration::plan::view::View;
use crate::state::serving::{Role, Stored};

/// The time for an `Allocate` call that was in flight to reach the ledger.
///
/// This is a heuristic. A call can take longer, but it checks the offer again just before it
/// writes its record, and the ledger refuses a claim on a device that the call did get.
const ALLOCATE_WAIT: Duration = Duration::from_secs(1);

/// The result of one list of the cluster's claims.
pub struct ClaimList {
    /// When the list began. It has every allocation that was written before then.
    pub began: Instant,
    pub allocated: AllocatedDevices,
}

/// The devices that are on their way to another API.
#[derive(Default)]
pub struct Withdrawals {
    /// The devices that their API no longer shows and that have no holder, by name.
    withdrawn: BTreeMap<String, Withdrawn>,
    /// Since when a takeover has been waiting to hear of the claims of a vendor's DRA driver.
    vendor_claims_wanted_since: Option<Instant>,
    claims: ClaimListing,
}

#[derive(Clone, Copy)]
struct Withdrawn {
    from: Mode,
    since: Instant,
}

impl Withdrawals {
    /// Starts the wait of each newly withdrawn device, and ends that of each which is back on offer
    /// or has a holder.
    pub fn track(
        &mut self,
        view: &View,
        stored: &Stored,
        pools: &Source<Vec<PublishedDevices>>,
        now: Instant,
    ) {
        let before = std::mem::take(&mut self.withdrawn);
        for (name, from) in withdrawn_devices(view, stored, pools) {
            let earlier = before.get(name).copied().filter(|withdrawn| withdrawn.from == from);
            if earlier.is_none() {
                self.claims.hurry();
            }
            self.withdrawn.insert(name.clone(), earlier.unwrap_or(Withdrawn { from, since: now }));
        }
    }

    /// Returns whether to list the cluster's claims now.
    pub fn take_turn_to_list(&mut self, now: Instant) -> bool {
        let has_waited = |withdrawn: &Withdrawn| {
            withdrawn.from == Mode::Dra && now - withdrawn.since > SCHEDULER_WAIT
        };
        (self.vendor_claims_wanted_since.is_some() || self.withdrawn.values().any(has_waited))
            && self.claims.take_turn(now)
    }

    /// Keeps a list's result. After a failed list, the previous one still proves what it did.
    pub fn record(&mut self, list: Source<ClaimList>) {
        if let Source::Known(ClaimList { began, allocated }) = list {
            self.claims.record(began, allocated);
        }
    }

    /// Sets whether a takeover is waiting for a list of the claims.
    pub fn ask_for_vendor_claims(&mut self, is_needed: bool, now: Instant) {
        if is_needed != self.vendor_claims_wanted_since.is_some() {
            self.vendor_claims_wanted_since = is_needed.then_some(now);
            self.claims.hurry();
        }
    }

    /// Marks in the view what is released and what is allocated. Returns whether a free device is
    /// on its way to another API.
    pub fn confirm(&self, view: &mut View, mode: Mode, families: &Families, now: Instant) -> bool {
        // A release from one API says nothing about the other, to which a change of mode would
        // turn.
        let keeps_mode = view.wanted_mode == mode;
        let allocated =
            self.vendor_claims_wanted_since.and_then(|since| self.claims.listed_since(since));
        let mut is_moving = false;
        for family in &mut view.families {
            let stack = families.named(family.name).and_then(|family| family.vendor_stack());
            let vendor_drivers = stack.map(|stack| stack.dra_drivers).unwrap_or_default();
            family.claiming_drivers = allocated.map(|allocated| {
                let drivers = allocated.iter().map(|device| device.driver.clone());
                drivers.filter(|driver| vendor_drivers.contains(&driver.as_str())).collect()
            });
            for device in &mut family.devices {
                let Some(withdrawn) = self.withdrawn.get(&device.name) else { continue };
                match self.verdict(&device.name, *withdrawn, now) {
                    Verdict::Unconfirmed => is_moving = true,
                    Verdict::Free => (is_moving, device.is_released) = (true, keeps_mode),
                    Verdict::Allocated(_) => device.is_claimed = true,
                }
            }
        }
        is_moving
    }

    fn verdict(&self, device: &str, withdrawn: Withdrawn, now: Instant) -> Verdict {
        match withdrawn.from {
            Mode::Dra => self.claims.verdict(device, withdrawn.since),
            Mode::DevicePlugin if now - withdrawn.since > ALLOCATE_WAIT => Verdict::Free,
            Mode::DevicePlugin => Verdict::Unconfirmed,
        }
    }
}

/// Returns the devices that should leave their API and that neither it nor the ledger shows any
/// more, each with that API.
fn withdrawn_devices<'a>(
    view: &'a View,
    stored: &Stored,
    pools: &Source<Vec<PublishedDevices>>,
) -> BTreeMap<&'a String, Mode> {
    let pools = pools.known().map(Vec::as_slice);
    let mut withdrawn = BTreeMap::new();
    for family in view.families.iter().filter(|family| stored.role(family.name) != Some(Role::Off))
    {
        let target = stored.target_api(family.name);
        let is_reported = family.resources.iter().all(|resource| view.count_is_current(resource));
        for device in &family.devices {
            let Some(&api) = stored.device_apis.get(&device.name) else { continue };
            let is_unused = match api {
                Mode::Dra => !device.is_claimed && !withdrawal::is_published(pools, &device.name),
                Mode::DevicePlugin => !device.is_admitted && is_reported && view.doubt.is_none(),
            };
            if api != target && is_unused {
                withdrawn.insert(&device.name, api);
            }
        }
    }
    withdrawn
}
