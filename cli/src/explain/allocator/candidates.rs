//! The devices that a request may select on one node, and what follows from them without a search.

use std::collections::HashSet;

use polydra_model::Quantity;

use super::claim::{Claim, Objection, Request};
use super::outcome::Outcome;
use crate::cel::Verdict;
use crate::explain::inventory::{Device, Holdings, Inventory, NodeState};

/// The most devices that one claim's allocation can have.
pub const MAX_DEVICES: usize = 32;

/// A request or a subrequest, with the node's devices that it may select.
pub struct Candidates<'a> {
    pub claim: &'a Claim,
    pub request: &'a Request,
    pub devices: Vec<&'a Device>,
    /// Whether a selector fails on one of them. The search may then skip nothing, since the
    /// scheduler gives up if it reaches that device.
    pub has_error: bool,
}

impl<'a> Candidates<'a> {
    pub fn new(
        inventory: &'a Inventory,
        holdings: &Holdings,
        node: &'a NodeState,
        claim: &'a Claim,
        request: &'a Request,
    ) -> Self {
        let is_error = |device: &Device| {
            matches!(request.objection(device), Some(Objection { verdict: Verdict::Error(_), .. }))
        };
        let sees_taken_devices = request.wants_all() || request.admin_access;
        let devices = Vec::from_iter(inventory.devices_on(node).filter(|device| {
            request.may_select(device)
                && (sees_taken_devices || !holdings.is_taken(device))
                && (has_capacity_for(inventory, holdings, request, device) || is_error(device))
        }));
        Self { claim, request, has_error: devices.iter().any(|device| is_error(device)), devices }
    }

    /// How many devices the request needs on this node.
    pub fn count(&self) -> usize {
        self.request.count.unwrap_or(self.devices.len())
    }

    /// The outcome for the pod, if a selector of the request fails on the device.
    pub fn selector_error(&self, device: &Device) -> Option<Outcome> {
        let Objection { clause, verdict } = self.request.objection(device)?;
        let Verdict::Error(error) = verdict else { return None };
        let (text, pool, name) = (&clause.text, &device.pool, &device.spec.name);
        Some(Outcome::SelectorError(format!("`{text}` fails on {pool}/{name}: {error}")))
    }
}

/// Whether the device has the capacity to be a candidate. From 1.37, a device that is only full for
/// now counts among all devices, and so fails a request for all of them.
pub fn has_capacity_for(
    inventory: &Inventory,
    holdings: &Holdings,
    request: &Request,
    device: &Device,
) -> bool {
    let counts_when_full =
        request.wants_all() && inventory.release.fails_all_on_a_full_shared_device();
    device.has_room(&request.capacity, |name| {
        if counts_when_full { Quantity::ZERO } else { holdings.used_capacity(device, name) }
    })
}

/// The checks that the scheduler makes before it searches. `requests` has, for each request of each
/// claim, the candidates of its subrequests.
pub fn validate(
    node: &NodeState,
    claims: &[&Claim],
    requests: &[Vec<Candidates>],
) -> Result<(), Outcome> {
    for candidates in requests.iter().flatten().filter(|choice| choice.request.wants_all()) {
        if let Some(error) = &node.pool_error {
            return Err(Outcome::Refused(format!("it asks for all devices, but {error}")));
        }
        let mut devices = candidates.devices.iter();
        if let Some(error) = devices.find_map(|device| candidates.selector_error(device)) {
            return Err(error);
        }
    }
    for claim in claims {
        let fewest = requests.iter().filter_map(|choices| {
            let of_claim = choices.iter().filter(|choice| std::ptr::eq(choice.claim, *claim));
            of_claim.map(Candidates::count).min()
        });
        if fewest.fold(0, usize::saturating_add) > MAX_DEVICES {
            let name = &claim.name;
            return Err(Outcome::Refused(format!("{name} asks for over {MAX_DEVICES} devices")));
        }
    }
    Ok(())
}

/// Whether the requests need more whole devices than they have candidates between them. Counting
/// stops at the first request on which the scheduler could give up.
pub fn are_too_few(requests: &[Vec<Candidates>]) -> bool {
    let (mut needed, mut available) = (0, HashSet::new());
    for choices in requests {
        if choices.iter().any(|choice| choice.has_error || choice.request.wants_all()) {
            break;
        }
        if let [only] = &choices[..]
            && !only.request.admin_access
            && !only.devices.iter().any(|device| device.is_shared())
        {
            needed += only.count();
            available.extend(only.devices.iter().map(|device| device.id));
        }
    }
    needed > available.len()
}
