//! Whether a pod's claims fit on any node that it may use.

use std::cell::Cell;

use polydra_slices::Fault;

use super::fleet::{Fleet, Host};
use super::held::Held;
use super::need::{Ask, Need};
use super::outcome::Outcome;
use super::search::search;

/// The steps of all searches together, of one, and of one after those are spent.
const STEPS: usize = 1_000_000;
const NODE_STEPS: usize = 50_000;
const LAST_STEPS: usize = 64;

/// The cluster, as one pod meets it.
pub struct Scene<'a> {
    pub fleet: &'a Fleet,
    pub held: Held<'a>,
    /// For each host, why the pod may not use it.
    pub bars: Vec<Option<String>>,
    steps: Cell<usize>,
}

pub struct Fit<'a> {
    pub hosts: Vec<&'a Host>,
    /// The one that decides for the pod.
    pub outcome: Outcome,
}

impl<'a> Scene<'a> {
    pub fn new(fleet: &'a Fleet, held: Held<'a>, bars: Vec<Option<String>>) -> Self {
        Self { fleet, held, bars, steps: Cell::new(STEPS) }
    }

    pub fn usable(&self) -> impl Iterator<Item = &'a Host> {
        self.fleet.hosts.iter().zip(&self.bars).filter(|own| own.1.is_none()).map(|own| own.0)
    }

    pub fn fit(&self, needs: &[Need]) -> Fit<'a> {
        let weight = |outcome: &Outcome| match outcome {
            Outcome::No => 0,
            Outcome::Lost(_) => 1,
            Outcome::Unsure(_) | Outcome::TooHard => 2,
            Outcome::Fits => 3,
            Outcome::SelectorError(_) | Outcome::Refused(_) => 4,
            Outcome::Crashes(_) => 5,
        };
        let mut fit = Fit { hosts: Vec::new(), outcome: Outcome::No };
        for host in self.usable() {
            let outcome = self.on(host, &self.held, needs);
            fit.hosts.extend((outcome == Outcome::Fits).then_some(host));
            if weight(&outcome) > weight(&fit.outcome) {
                fit.outcome = outcome;
            }
        }
        if fit.outcome != Outcome::Fits {
            fit.hosts.clear();
        }
        fit
    }

    pub fn on(&self, host: &Host, held: &Held, needs: &[Need]) -> Outcome {
        let may_crash = self.may_crash(host, needs);
        let needs: Vec<_> = needs.iter().filter(|need| self.applies(need, host)).collect();
        let run = |is_replay| {
            let granted = self.steps.get().clamp(LAST_STEPS, NODE_STEPS);
            let mut left = granted;
            let outcome = search(self.fleet, held, host, &needs, &mut left, is_replay);
            self.steps.set(self.steps.get().saturating_sub(granted - left));
            outcome
        };
        // The faults are all about counters and capacity.
        let is_exposed = || {
            let mut asks = needs.iter().flat_map(|need| need.asks());
            self.fleet.has_shares
                || asks.any(|ask| !ask.capacity.is_empty())
                || self.fleet.on(host).any(|own| !own.counters.is_empty())
        };
        let by_the_rules = run(false);
        let has_no_set = matches!(by_the_rules, Outcome::No | Outcome::TooHard);
        if !may_crash && (has_no_set || !is_exposed()) {
            return by_the_rules;
        }
        // Its faults also change which devices it reaches, and so which errors it meets.
        match run(true) {
            crash @ Outcome::Crashes(_) => crash,
            _ if has_no_set => by_the_rules,
            Outcome::TooHard => by_the_rules,
            Outcome::Lost(_) if by_the_rules != Outcome::Fits => Outcome::No,
            replayed => replayed,
        }
    }

    /// Whether a request may select a device that this release crashes on. Whether the scheduler gets
    /// that far depends on what is free, on the order of the slices, and on gates that we cannot see.
    pub fn may_crash(&self, host: &Host, needs: &[Need]) -> bool {
        let fleet = self.fleet;
        let is_fatal = |ask: &Ask| {
            let mut devices = fleet.on(host).filter(|device| ask.may_select(device));
            let crashes_on_counters =
                ask.count.is_none() && fleet.release.has(Fault::CrashesOnAllWithCounters);
            if crashes_on_counters {
                return devices.any(|device| !device.counters.is_empty());
            }
            fleet.release.has(Fault::CrashesOnSharedCount) && {
                let sizes = Vec::from_iter(devices.map(|device| device.slice.len()));
                let most = ask.count.unwrap_or(usize::MAX).min(sizes.len());
                sizes.iter().any(|size| *size < most)
            }
        };
        needs.iter().filter(|need| self.applies(need, host)).flat_map(Need::asks).any(is_fatal)
    }

    pub fn applies(&self, need: &Need, host: &Host) -> bool {
        need.instead_of.as_ref().is_none_or(|name| !self.fleet.has_plugin(host, name))
    }
}
