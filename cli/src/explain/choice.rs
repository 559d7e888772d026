//! What a request may select on one node, and what can be told from that without a search.

use std::collections::HashSet;

use super::amount::Amount;
use super::cel::Verdict;
use super::fleet::{Device, Fleet, Host};
use super::held::Held;
use super::need::{Ask, Need};
use super::outcome::Outcome;

/// What one claim's allocation can hold.
pub const MAX_DEVICES: usize = 32;

/// One choice of one request, with the node's devices that it may select.
pub struct Choice<'a> {
    pub need: &'a Need,
    pub ask: &'a Ask,
    pub devices: Vec<&'a Device>,
    /// Nothing may be skipped then, since the scheduler gives up on reaching that device.
    pub has_error: bool,
}

pub fn choice<'a>(
    fleet: &'a Fleet,
    held: &Held,
    host: &'a Host,
    need: &'a Need,
    ask: &'a Ask,
) -> Choice<'a> {
    let is_error = |device: &Device| matches!(ask.objection(device), Some((_, Verdict::Error(_))));
    let is_seen = |own: &&Device| ask.count.is_none() || ask.is_admin || !held.is_taken(own);
    let has_room = |device: &Device| fleet.is_candidate(held, ask, device);
    let devices = fleet.on(host).filter(|own| ask.may_select(own)).filter(is_seen);
    let devices: Vec<_> = devices.filter(|own| has_room(own) || is_error(own)).collect();
    Choice { need, ask, has_error: devices.iter().any(|own| is_error(own)), devices }
}

impl Fleet {
    /// Whether the device has the capacity to be considered. From 1.37, one that is only full for
    /// now counts among all devices, and so fails a request for them.
    pub fn is_candidate(&self, held: &Held, ask: &Ask, device: &Device) -> bool {
        let counts_full = ask.count.is_none() && self.release.fails_all_on_a_full_shared_device();
        let used = |name: &str| match counts_full {
            true => Amount::default(),
            false => held.capacity(device, name),
        };
        device.has_room(&ask.capacity, used)
    }
}

/// What the scheduler checks before it searches.
pub fn at_a_glance(host: &Host, needs: &[&Need], requests: &[Vec<Choice>]) -> Option<Outcome> {
    for all in requests.iter().flatten().filter(|own| own.ask.count.is_none()) {
        if let Some(flaw) = &host.flaw {
            return Some(Outcome::Refused(format!("it asks for all devices, but {flaw}")));
        }
        if let Some(error) = all.devices.iter().find_map(|own| all.error(own)) {
            return Some(error);
        }
    }
    for need in needs {
        let least = requests.iter().filter_map(|choices| {
            choices.iter().filter(|own| std::ptr::eq(own.need, *need)).map(Choice::count).min()
        });
        if least.fold(0, usize::saturating_add) > MAX_DEVICES {
            let claim = &need.claim;
            return Some(Outcome::Refused(format!("{claim} asks for over {MAX_DEVICES} devices")));
        }
    }
    None
}

/// Whether counting alone rules the requests out.
pub fn is_too_few(requests: &[Vec<Choice>]) -> bool {
    let (mut wanted, mut reached) = (0, HashSet::new());
    for choices in requests {
        match &choices[..] {
            _ if choices.iter().any(|own| own.has_error || own.ask.count.is_none()) => break,
            [only] if !only.ask.is_admin && only.devices.iter().all(|own| !is_shared(own)) => {
                wanted += only.count();
                reached.extend(only.devices.iter().map(|own| own.id));
            }
            _ => {}
        }
    }
    wanted > reached.len()
}

pub fn is_shared(device: &Device) -> bool {
    device.spec.allow_multiple_allocations
}

impl Choice<'_> {
    pub fn count(&self) -> usize {
        self.ask.count.unwrap_or(self.devices.len())
    }

    pub fn error(&self, device: &Device) -> Option<Outcome> {
        let (clause, Verdict::Error(why)) = self.ask.objection(device)? else { return None };
        let (text, pool, name) = (&clause.text, &device.pool, &device.spec.name);
        Some(Outcome::SelectorError(format!("`{text}` fails on {pool}/{name}: {why}")))
    }
}
