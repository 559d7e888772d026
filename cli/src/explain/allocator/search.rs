//! Whether a pod's claims fit on one node: first fit with backtracking, as the scheduler does it.

use polydra_kubernetes::objects::Scalar;
use polydra_model::Quantity;

use super::candidates::{Candidates, MAX_DEVICES, are_too_few, validate};
use super::claim::{Claim, Constraint, Objection};
use super::faults::{DistinctValues, Replay, tries_every_order};
use super::outcome::Outcome;
use crate::cel::Verdict;
use crate::explain::inventory::{Device, Holdings, Inventory, NodeState};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// Follows the API's rules, tries only combinations, and prunes.
    ByTheRules,
    /// Follows the scheduler's own path, to see whether one of its faults loses a set or crashes.
    Replay,
}

/// Why a request cannot have one of its candidates.
#[derive(PartialEq)]
enum Refusal {
    /// The device, its capacity or its counters are taken.
    Busy,
    /// A taint or a constraint rules the device out.
    Unsuitable,
}

/// A device that the search has given to a request.
struct Pick<'a> {
    candidates: &'a Candidates<'a>,
    device: &'a Device,
}

/// A step returns whether a set was found. Its error is an outcome that ends the whole search.
struct Search<'a> {
    inventory: &'a Inventory,
    holdings: &'a Holdings<'a>,
    picks: Vec<Pick<'a>>,
    distinct: DistinctValues<'a>,
    /// Set for [`Strategy::Replay`].
    replay: Option<Replay<'a>>,
    /// Set once the search has passed a selector that we cannot evaluate.
    doubt: Option<String>,
    steps_left: usize,
}

/// Searches one node, and takes the steps that it uses from `steps_left`.
pub fn search(
    inventory: &Inventory,
    holdings: &Holdings,
    node: &NodeState,
    claims: &[&Claim],
    strategy: Strategy,
    steps_left: &mut usize,
) -> Outcome {
    let mut requests = Vec::new();
    for claim in claims {
        let candidates = |request| Candidates::new(inventory, holdings, node, claim, request);
        let of_request = |choices| <[_]>::iter(choices).map(candidates).collect::<Vec<_>>();
        requests.extend(claim.requests.iter().map(Vec::as_slice).map(of_request));
    }
    if let Err(outcome) = validate(node, claims, &requests) {
        return outcome;
    }
    // The scheduler does not count first, and may crash before it runs out of devices.
    if strategy == Strategy::ByTheRules && are_too_few(&requests) {
        return Outcome::DoesNotFit;
    }
    let mut search = Search {
        inventory,
        holdings,
        picks: Vec::new(),
        distinct: DistinctValues::new(inventory.release),
        replay: (strategy == Strategy::Replay).then(|| Replay::new(inventory)),
        doubt: None,
        steps_left: *steps_left,
    };
    let found = search.meet_requests(&requests);
    *steps_left = search.steps_left;
    let miss = search.replay.and_then(|replay| replay.miss);
    match found {
        Ok(true) => search.doubt.map_or(Outcome::Fits, Outcome::Unsure),
        Ok(false) => miss.map_or(Outcome::DoesNotFit, Outcome::Missed),
        Err(outcome) => outcome,
    }
}

impl<'a> Search<'a> {
    /// Tries each subrequest of the first request, and with each of them the other requests.
    fn meet_requests(&mut self, requests: &'a [Vec<Candidates<'a>>]) -> Result<bool, Outcome> {
        let Some((choices, rest)) = requests.split_first() else { return Ok(true) };
        for candidates in choices {
            let room = MAX_DEVICES.saturating_sub(self.picks_of(candidates.claim).count());
            let count = candidates.count();
            if (1..=room).contains(&count) && self.pick_devices(candidates, count, 0, rest)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Picks `needed` more of the candidates, starting at index `from`, and then meets `rest`.
    fn pick_devices(
        &mut self,
        candidates: &'a Candidates<'a>,
        needed: usize,
        from: usize,
        rest: &'a [Vec<Candidates<'a>>],
    ) -> Result<bool, Outcome> {
        if needed == 0 {
            return self.meet_requests(rest);
        }
        self.steps_left = self.steps_left.checked_sub(1).ok_or(Outcome::TooHard)?;
        let (claim, request) = (candidates.claim, candidates.request);
        let untried = candidates.devices.iter().enumerate().skip(from);
        let follows_scheduler = self.replay.is_some() || self.distinct.is_forgetful(claim, request);
        let may_prune = !(follows_scheduler || request.wants_all() || candidates.has_error);
        let usable =
            untried.clone().filter(|(_, device)| self.refusal(candidates, device).is_none());
        if may_prune && usable.take(needed).count() < needed {
            return Ok(false);
        }
        let starts_over = follows_scheduler && tries_every_order(self.inventory.release, request);
        // A request for all devices may skip none, so it has only the next one to try.
        for (index, &device) in untried.take(if request.wants_all() { 1 } else { usize::MAX }) {
            if !self.try_device(candidates, device, candidates.count() - needed)? {
                continue;
            }
            self.picks.push(Pick { candidates, device });
            self.distinct.remember(claim, request, device);
            let next = if starts_over { 0 } else { index + 1 };
            if self.pick_devices(candidates, needed - 1, next, rest)? {
                return Ok(true);
            }
            self.picks.pop();
            self.distinct.forget(claim, request);
        }
        Ok(false)
    }

    /// Whether the device can be the request's `nth`, counted from 0.
    fn try_device(
        &mut self,
        candidates: &Candidates,
        device: &'a Device,
        nth: usize,
    ) -> Result<bool, Outcome> {
        let request = candidates.request;
        if self.is_taken(candidates, device) {
            return Ok(false);
        }
        candidates.selector_error(device).map_or(Ok(()), Err)?;
        if let Some(Objection { clause, verdict }) = request.objection(device)
            && let Verdict::Unknown(reason) = verdict
        {
            self.doubt = Some(format!("cannot evaluate `{}`: {reason}", clause.text));
        }
        let mut constrained = candidates.claim.constraints.iter().map(|rule| &rule.attribute);
        if let Some(name) = constrained.find(|name| device.attribute(name) == Some(&Scalar::Other))
        {
            let reason = format!("cannot evaluate a constraint on the list {name}");
            return Err(Outcome::Unsure(reason));
        }
        if let Some(replay) = &self.replay {
            replay.reach(request, device)?;
        }
        match self.refusal(candidates, device) {
            None => self.passes_replayed_capacity_check(candidates, device, nth),
            Some(Refusal::Busy) => Ok(false),
            Some(Refusal::Unsuitable) => {
                if request.wants_all() && request.untolerated_taint(device).is_none() {
                    let name = &device.spec.name;
                    let reason = format!("it asks for all, but {name} breaks a constraint");
                    return Err(Outcome::Refused(reason));
                }
                if let Some(replay) = &mut self.replay {
                    replay.pass_over(device);
                }
                Ok(false)
            }
        }
    }

    fn passes_replayed_capacity_check(
        &mut self,
        candidates: &Candidates,
        device: &Device,
        nth: usize,
    ) -> Result<bool, Outcome> {
        let Some(replay) = &self.replay else { return Ok(true) };
        let misread = replay.misread_device(candidates.request, device, nth)?;
        let passes = misread.is_none_or(|other| self.has_room(candidates, other));
        if !passes && let Some(replay) = &mut self.replay {
            replay.refuse_for_wrong_capacity();
        }
        Ok(passes)
    }

    fn refusal(&self, candidates: &Candidates, device: &Device) -> Option<Refusal> {
        if self.is_taken(candidates, device)
            || !self.has_room(candidates, device)
            || !self.has_counters(device)
        {
            return Some(Refusal::Busy);
        }
        let (claim, request) = (candidates.claim, candidates.request);
        let mut constraints = claim.constraints.iter().filter(|rule| rule.applies_to(request));
        let is_unsuitable = constraints.any(|constraint| self.breaks(claim, constraint, device))
            || request.untolerated_taint(device).is_some();
        is_unsuitable.then_some(Refusal::Unsuitable)
    }

    fn picks_of(&self, claim: &Claim) -> impl Iterator<Item = &Pick<'a>> {
        self.picks.iter().filter(move |pick| std::ptr::eq(pick.candidates.claim, claim))
    }

    /// A request with admin access is kept only from the devices of its own claim.
    fn is_taken(&self, candidates: &Candidates, device: &Device) -> bool {
        let takes_device = |pick: &Pick| pick.device.id == device.id && !device.is_shared();
        if candidates.request.admin_access {
            self.picks_of(candidates.claim).any(takes_device)
        } else {
            self.holdings.is_taken(device) || self.picks.iter().any(takes_device)
        }
    }

    fn has_room(&self, candidates: &Candidates, device: &Device) -> bool {
        device.has_room(&candidates.request.capacity, |name| {
            let shares = (self.picks.iter())
                .filter(|pick| pick.device.id == device.id && device.is_shared())
                .map(|pick| device.consumed(name, &pick.candidates.request.capacity));
            self.holdings.used_capacity(device, name) + shares.sum()
        })
    }

    /// Whether the holdings and the picks leave enough of the counters that the device consumes.
    fn has_counters(&self, device: &Device) -> bool {
        let picked = self.picks.iter().map(|pick| pick.device);
        // A shared device consumes its counters only with its first share.
        let is_counted = |device: &Device, earlier_picks: usize| {
            let is_picked = picked.clone().take(earlier_picks).any(|other| other.id == device.id);
            device.is_shared() && (is_picked || self.holdings.count(device) > 0)
        };
        let also_used = |counter| -> Quantity {
            let consuming = (picked.clone().enumerate())
                .filter_map(|(index, device)| (!is_counted(device, index)).then_some(device));
            let leaked = self.replay.iter().flat_map(|replay| replay.leaked.iter().copied());
            let uses = consuming.chain(leaked).flat_map(|device| &device.counters);
            uses.filter(|used| used.counter == counter).map(|used| used.amount).sum()
        };
        is_counted(device, usize::MAX)
            || self.holdings.leave_counters_for(self.inventory, device, also_used)
    }

    /// Whether the device would break a constraint, beside the claim's picks so far.
    fn breaks(&self, claim: &Claim, constraint: &Constraint, device: &Device) -> bool {
        let Some(value) = device.attribute(&constraint.attribute) else { return true };
        let mut picked = (self.picks_of(claim))
            .filter(|pick| constraint.applies_to(pick.candidates.request))
            .map(|pick| pick.device);
        if constraint.is_distinct {
            self.distinct.is_repeated(constraint, device, picked)
        } else {
            picked.any(|other| other.attribute(&constraint.attribute) != Some(value))
        }
    }
}
