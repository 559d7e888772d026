//! Whether a pod's claims fit on one node: first fit with backtracking, as the scheduler does it.
//!
//! The search goes by the API's rules, tries combinations only, and prunes. A replay walks the
//! scheduler's own path instead, to see whether one of its known faults loses a set that exists.

use polydra_slices::Fault;

use super::amount::Amount;
use super::cel::Verdict;
use super::choice::{Choice, MAX_DEVICES, at_a_glance, choice, is_shared, is_too_few};
use super::fleet::{Device, Fleet, Host};
use super::held::Held;
use super::need::{Constraint, Need};
use super::outcome::{Crash, Miss, Outcome};
use crate::wire::attributes::Scalar;

#[derive(PartialEq)]
enum Refusal {
    Busy,
    /// A taint or a constraint.
    Unfit,
}

pub struct Search<'a> {
    fleet: &'a Fleet,
    held: &'a Held<'a>,
    is_replay: bool,
    picks: Vec<(&'a Choice<'a>, &'a Device)>,
    /// Devices whose counters the scheduler took, and forgot to give back.
    leaked: Vec<&'a Device>,
    doubt: Option<String>,
    miss: Option<Miss>,
    /// All that a `distinctAttribute` remembers on some releases: the last device of each request.
    remembered: Vec<(&'a Constraint, &'a str, &'a Device)>,
    steps: usize,
}

/// Takes what it uses from `steps`.
pub fn search(
    fleet: &Fleet,
    held: &Held,
    host: &Host,
    needs: &[&Need],
    steps: &mut usize,
    is_replay: bool,
) -> Outcome {
    let requests = needs.iter().flat_map(|need| need.requests.iter().map(move |own| (need, own)));
    let requests: Vec<Vec<_>> = requests
        .map(|(need, asks)| asks.iter().map(|ask| choice(fleet, held, host, need, ask)).collect())
        .collect();
    if let Some(outcome) = at_a_glance(host, needs, &requests) {
        return outcome;
    }
    // The scheduler does not count first, and may crash before it runs out of devices.
    if !is_replay && is_too_few(&requests) {
        return Outcome::No;
    }
    let mut search = Search {
        fleet,
        held,
        is_replay,
        picks: Vec::new(),
        leaked: Vec::new(),
        doubt: None,
        miss: None,
        remembered: Vec::new(),
        steps: *steps,
    };
    let found = search.request(&requests);
    *steps = search.steps;
    match found {
        Ok(true) => search.doubt.map_or(Outcome::Fits, Outcome::Unsure),
        Ok(false) => search.miss.map_or(Outcome::No, Outcome::Lost),
        Err(outcome) => outcome,
    }
}

impl<'a> Search<'a> {
    fn request(&mut self, requests: &'a [Vec<Choice<'a>>]) -> Result<bool, Outcome> {
        let Some((choices, rest)) = requests.split_first() else { return Ok(true) };
        for choice in choices {
            let room = MAX_DEVICES.saturating_sub(self.of_claim(choice).count());
            let count = choice.count();
            if (1..=room).contains(&count) && self.devices(choice, count, 0, rest)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Picks `left` more of the choice's devices from `from` on, and then meets the other requests.
    fn devices(
        &mut self,
        choice: &'a Choice<'a>,
        left: usize,
        from: usize,
        rest: &'a [Vec<Choice<'a>>],
    ) -> Result<bool, Outcome> {
        if left == 0 {
            return self.request(rest);
        }
        self.steps = self.steps.checked_sub(1).ok_or(Outcome::TooHard)?;
        let is_all = choice.ask.count.is_none();
        let open = choice.devices.iter().enumerate().skip(from);
        let usable = open.clone().filter(|(_, own)| self.refusal(choice, own).is_none());
        // A device that a forgetful constraint refuses now may pass after the next pick.
        let is_literal = self.is_replay || self.forgetful(choice).next().is_some();
        if !(is_literal || is_all || choice.has_error) && usable.take(left).count() < left {
            return Ok(false);
        }
        let is_permuting = is_literal && self.fleet.release.has(Fault::TriesEveryOrder) && !is_all;
        for (place, device) in open.take(if is_all { 1 } else { usize::MAX }) {
            if !self.try_device(choice, device, left)? {
                continue;
            }
            self.picks.push((choice, device));
            self.forget(choice);
            let request = choice.ask.request();
            self.remembered.extend(self.forgetful(choice).map(|rule| (rule, request, *device)));
            if self.devices(choice, left - 1, if is_permuting { 0 } else { place + 1 }, rest)? {
                return Ok(true);
            }
            self.picks.pop();
            self.forget(choice);
        }
        Ok(false)
    }

    /// The request's constraints that remember only its last device.
    fn forgetful<'c>(&self, choice: &Choice<'c>) -> impl Iterator<Item = &'c Constraint> + use<'c> {
        let (forgets, ask) = (self.fleet.release.has(Fault::ForgetsDistinctValues), choice.ask);
        choice
            .need
            .constraints
            .iter()
            .filter(move |rule| forgets && rule.is_distinct && rule.binds(ask))
    }

    fn forget(&mut self, choice: &Choice) {
        for rule in self.forgetful(choice) {
            self.remembered.retain(|(other, request, _)| {
                !std::ptr::eq(*other, rule) || *request != choice.ask.request()
            });
        }
    }

    fn try_device(
        &mut self,
        choice: &Choice,
        device: &'a Device,
        left: usize,
    ) -> Result<bool, Outcome> {
        if self.is_taken(choice, device) {
            return Ok(false);
        }
        choice.error(device).map_or(Ok(()), Err)?;
        if let Some((clause, Verdict::Unknown(why))) = choice.ask.objection(device) {
            self.doubt = Some(format!("cannot evaluate `{}`: {why}", clause.text));
        }
        let is_list = |name: &&String| device.attribute(name) == Some(&Scalar::Other);
        if let Some(name) = choice.need.constraints.iter().map(|own| &own.attribute).find(is_list) {
            return Err(Outcome::Unsure(format!(
                "cannot evaluate a constraint on the list {name}"
            )));
        }
        let (is_all, release) = (choice.ask.count.is_none(), self.fleet.release);
        let has_counters = !device.counters.is_empty();
        if self.is_replay && is_all && has_counters && release.has(Fault::CrashesOnAllWithCounters)
        {
            return Err(Outcome::Crashes(Crash::AllWithCounters));
        }
        let Some(refusal) = self.refusal(choice, device) else {
            return self.survives_misreading(choice, device, choice.count() - left);
        };
        if refusal == Refusal::Unfit && is_all && choice.ask.repelled_by(device).is_none() {
            let name = &device.spec.name;
            return Err(Outcome::Refused(format!(
                "it asks for all, but {name} breaks a constraint"
            )));
        }
        if refusal == Refusal::Unfit
            && self.is_replay
            && has_counters
            && release.has(Fault::LeaksCounters)
        {
            self.leaked.push(device);
            self.miss = Some(Miss::LeakedCounters);
        }
        Ok(false)
    }

    /// For a request's nth device, 1.34 checks the capacity of the nth device of that one's slice.
    fn survives_misreading(
        &mut self,
        choice: &Choice,
        device: &Device,
        nth: usize,
    ) -> Result<bool, Outcome> {
        if !(self.is_replay && self.fleet.misreads_capacity_for(choice.ask)) {
            return Ok(true);
        }
        let other = device.slice.clone().nth(nth).and_then(|id| self.fleet.devices.get(id));
        let survives = self.has_room(choice, other.ok_or(Outcome::Crashes(Crash::ShortSlice))?);
        self.miss = self.miss.or((!survives).then_some(Miss::WrongCapacity));
        Ok(survives)
    }

    fn of_claim(&self, choice: &Choice) -> impl Iterator<Item = &(&'a Choice<'a>, &'a Device)> {
        self.picks.iter().filter(move |(own, _)| std::ptr::eq(own.need, choice.need))
    }

    /// Admin access minds only its own claim.
    fn is_taken(&self, choice: &Choice, device: &Device) -> bool {
        let is_it = |(_, own): &(_, &Device)| own.id == device.id && !is_shared(device);
        match choice.ask.is_admin {
            true => self.of_claim(choice).any(is_it),
            false => self.held.is_taken(device) || self.picks.iter().any(is_it),
        }
    }

    fn has_room(&self, choice: &Choice, device: &Device) -> bool {
        device.has_room(&choice.ask.capacity, |name| {
            let shares = self.picks.iter().filter(|own| own.1.id == device.id && is_shared(device));
            let picked = shares.map(|(own, _)| device.consumed(name, &own.ask.capacity));
            self.held.capacity(device, name) + picked.sum()
        })
    }

    fn has_counters(&self, device: &Device) -> bool {
        let picked = self.picks.iter().map(|own| own.1);
        let is_paid_for = |own: &Device, before: usize| {
            let is_picked = picked.clone().take(before).any(|other| other.id == own.id);
            is_shared(own) && (is_picked || !self.held.on(own).is_empty())
        };
        let more = |id| -> Amount {
            let paying = picked.clone().zip(0..).filter(|(own, place)| !is_paid_for(own, *place));
            let all = paying.map(|own| own.0).chain(self.leaked.iter().copied());
            all.flat_map(|own| &own.counters).filter(|own| own.0 == id).map(|own| own.1).sum()
        };
        is_paid_for(device, usize::MAX) || self.held.has_counters(self.fleet, device, more)
    }

    fn refusal(&self, choice: &Choice, device: &Device) -> Option<Refusal> {
        if self.is_taken(choice, device)
            || !self.has_room(choice, device)
            || !self.has_counters(device)
        {
            return Some(Refusal::Busy);
        }
        let mut binding = choice.need.constraints.iter().filter(|own| own.binds(choice.ask));
        let is_constrained = binding.any(|constraint| {
            let value = device.attribute(&constraint.attribute);
            let mut others = self.of_claim(choice).filter(|own| constraint.binds(own.0.ask));
            let has_value = |other: &Device| other.attribute(&constraint.attribute) == value;
            let release = self.fleet.release;
            value.is_none()
                || match constraint.is_distinct {
                    false => !others.all(|(_, other)| has_value(other)),
                    // It compares the values' addresses, so only one device taken twice is equal.
                    true if release.has(Fault::IgnoresDistinctValues) => {
                        others.any(|(_, other)| other.id == device.id)
                    }
                    true if release.has(Fault::ForgetsDistinctValues) => (self.remembered.iter())
                        .any(|(rule, _, other)| {
                            std::ptr::eq(*rule, constraint) && has_value(other)
                        }),
                    true => others.any(|(_, other)| has_value(other)),
                }
        });
        (is_constrained || choice.ask.repelled_by(device).is_some()).then_some(Refusal::Unfit)
    }
}
