//! The nearest requests that would fit now. Each is put through the same search as the original.

use std::collections::HashSet;
use std::rc::Rc;

use crate::cel::Verdict;
use crate::explain::allocator::{Allocator, Claim, MAX_DEVICES, Request};
use crate::explain::inventory::most_available;
use crate::explain::report::Nearest;

const MAX_SHOWN: usize = 3;
/// Each change that is tried costs a few passes over the inventory.
const MAX_TRIED: usize = 12;

/// A request or subrequest, with its place among a pod's claims.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    claims: &'a [Claim],
    place: Place,
    pub claim: &'a Claim,
    pub request: &'a Request,
}

#[derive(Clone, Copy, PartialEq)]
struct Place {
    claim: usize,
    /// The index among the claim's requests and subrequests.
    request: usize,
}

/// A pod's claims, with one request changed.
pub struct Change {
    claims: Vec<Claim>,
    place: Place,
    /// What the user would have to change.
    text: String,
    drops_constraint: bool,
}

/// Every request and subrequest of the claims.
pub fn located(claims: &[Claim]) -> impl Iterator<Item = Located<'_>> {
    claims.iter().enumerate().flat_map(move |(claim_index, claim)| {
        claim.all_requests().enumerate().map(move |(index, request)| Located {
            claims,
            place: Place { claim: claim_index, request: index },
            claim,
            request,
        })
    })
}

/// Tries a smaller count, then the `suggested` changes, then other single changes. If none fits,
/// it tries each change together with a smaller count. `is_suspect` picks the requests to change.
pub fn nearest(
    allocator: &Allocator,
    claims: &[Claim],
    suggested: Vec<Change>,
    is_suspect: impl Fn(&Claim, &Request) -> bool,
) -> Vec<Nearest> {
    let suspects = located(claims).filter(|located| is_suspect(located.claim, located.request));
    let suspects = Vec::from_iter(suspects);
    let relaxed = suspects.iter().flat_map(|suspect| suspect.relaxations(allocator));
    let changes = Vec::from_iter(suggested.into_iter().chain(relaxed).take(MAX_TRIED));

    let smaller = (suspects.iter().take(MAX_TRIED))
        .filter_map(|suspect| suspect.with_smaller_count(allocator, ""));
    // A constraint comes up once for each request that it applies to, but is shown once.
    let mut dropped_constraints = HashSet::new();
    let changed = changes.iter().filter_map(|change| {
        let found = change.check(allocator)?;
        let is_new = !change.drops_constraint
            || dropped_constraints.insert((found.claim.clone(), found.change.clone()));
        is_new.then_some(found)
    });
    let found = Vec::from_iter(smaller.chain(changed).take(MAX_SHOWN));
    if !found.is_empty() {
        return found;
    }
    let combined = changes.iter().find_map(|change| {
        change.request()?.with_smaller_count(allocator, &format!("{} and ", change.text))
    });
    combined.into_iter().collect()
}

impl Located<'_> {
    /// A copy of the claims in which this request is edited.
    pub fn change(&self, text: String, edit: impl FnOnce(&mut Request)) -> Change {
        let mut claims = self.claims.to_vec();
        let requests = claims.get_mut(self.place.claim).map(|claim| &mut claim.requests);
        if let Some(request) = requests.into_iter().flatten().flatten().nth(self.place.request) {
            edit(request);
        }
        Change { claims, place: self.place, text, drops_constraint: false }
    }

    /// The changes that ask for less capacity, drop one clause, or drop one constraint.
    fn relaxations(&self, allocator: &Allocator) -> Vec<Change> {
        let (request, holdings) = (self.request, &allocator.holdings);
        let devices =
            || allocator.usable_nodes().flat_map(|node| allocator.inventory.devices_on(node));
        let mut changes = Vec::new();
        for (name, asked) in request.capacity.iter() {
            let free =
                devices().filter(|device| request.may_select(device) && !holdings.is_taken(device));
            let amounts = free.filter_map(|device| {
                let (published, capacity) = device.requested_capacity(name)?;
                most_available(capacity, holdings.used_capacity(device, published))
            });
            changes.extend(amounts.filter(|amount| amount < asked).max().map(|most| {
                let text = format!("ask for {name} {most}, not {asked}");
                self.change(text, |request| request.capacity.0.extend([(name.clone(), most)]))
            }));
        }
        for clause in request.selectors.iter().flatten() {
            if devices().any(|device| *clause.verdict(device.id) != Verdict::Yes) {
                changes.push(self.change(format!("drop `{}`", clause.text), |request| {
                    for selector in &mut request.selectors {
                        selector.retain(|other| !Rc::ptr_eq(other, clause));
                    }
                }));
            }
        }
        for (index, constraint) in self.claim.constraints.iter().enumerate() {
            if constraint.applies_to(request) {
                let mut change = self.change(format!("drop {}", constraint.describe()), |_| ());
                if let Some(claim) = change.claims.get_mut(self.place.claim) {
                    claim.constraints.remove(index);
                }
                changes.push(Change { drops_constraint: true, ..change });
            }
        }
        changes
    }

    /// Finds the largest count below the request's that fits. It tries 1 first, which settles a
    /// hopeless request in one search, and then bisects. The advice starts with `prefix`.
    fn with_smaller_count(&self, allocator: &Allocator, prefix: &str) -> Option<Nearest> {
        let asked = self.request.count.map_or("all".into(), |count| count.to_string());
        let mut high = self.request.count.map_or(MAX_DEVICES, |count| MAX_DEVICES.min(count - 1));
        let (mut low, mut count, mut best) = (1, 1, None);
        while low <= high {
            let text = format!("{prefix}ask for {count}, not {asked}");
            match self.change(text, |request| request.count = Some(count)).check(allocator) {
                Some(found) => (best, low) = (Some(found), count + 1),
                None => high = count - 1,
            }
            count = (low + high).div_ceil(2);
        }
        best
    }
}

impl Change {
    /// The advice, if the changed claims fit and could not crash the scheduler.
    pub fn check(&self, allocator: &Allocator) -> Option<Nearest> {
        let Located { claim, request, .. } = self.request()?;
        if allocator.usable_nodes().any(|node| allocator.may_crash(node, &self.claims)) {
            return None;
        }
        Some(Nearest {
            node: allocator.fit(&self.claims).nodes.first()?.name().into(),
            claim: claim.name.clone(),
            request: request.name.clone(),
            change: self.text.clone(),
        })
    }

    fn request(&self) -> Option<Located<'_>> {
        located(&self.claims).find(|located| located.place == self.place)
    }
}
