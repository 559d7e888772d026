//! How many devices are left for one request after each test, and which test leaves too few.

use std::collections::{HashMap, HashSet};

use polydra_slices::Fault;

use super::amount::Amount;
use super::cel::{Clause, Verdict};
use super::fit::Scene;
use super::fleet::{Absence, Device};
use super::need::{Ask, Constraint, Need, objection};
use super::report::{ALL, Cause, Funnel, Step, tally};

pub const USABLE: &str = "on a node that the pod may use";

/// What is left on one node.
struct Left<'a> {
    bar: &'a Option<String>,
    devices: Vec<&'a Device>,
    wanted: usize,
    /// The most that one allocation could have.
    most: usize,
}

struct Sieve<'a> {
    size: usize,
    nodes: Vec<Left<'a>>,
    steps: Vec<Step>,
}

pub fn funnel(scene: &Scene, need: &Need, ask: &Ask) -> Funnel {
    let (fleet, held) = (scene.fleet, &scene.held);
    let hosts = fleet.hosts.iter().zip(&scene.bars).filter(|own| scene.applies(need, own.0));
    let wanted = ask.count.unwrap_or(1);
    let nodes =
        hosts.map(|(host, bar)| Left { bar, devices: fleet.on(host).collect(), wanted, most: 0 });
    let mut sieve = Sieve { size: fleet.devices.len(), nodes: nodes.collect(), steps: Vec::new() };

    sieve.keep(ALL, Cause::NoDevices, |_, _| None::<fn() -> String>);
    let class = format!("in class {}", ask.class);
    sieve.select(&class, Cause::EmptyClass, |device| objection(&ask.of_class, device));
    for clause in ask.own.iter().flatten() {
        let name = format!("passing `{}`", clause.text);
        sieve.select(&name, Cause::Selector, |device| Some((clause, clause.on(device))));
    }
    if !ask.capacity.is_empty() {
        let asked = ask.capacity.iter().map(|(name, amount)| format!("{name} {amount}"));
        let name = format!("able to give {}", Vec::from_iter(asked).join(" and "));
        sieve.keep(&name, Cause::Capacity, |_, own| {
            let is_able = own.has_room(&ask.capacity, |_| Amount::default());
            (!is_able && own.absence.is_none()).then_some(|| room(own, ask, |_| Amount::default()))
        });
    }
    let withheld = |device: &'_ Device| matches!(device.absence, Some(Absence::Withheld(_)));
    if sieve.nodes.iter().flat_map(|own| &own.devices).any(|own| withheld(own)) {
        sieve.keep("offered through DRA", Cause::NotOffered, |_, own| match &own.absence {
            Some(Absence::Withheld(why)) => Some(|| why.clone()),
            _ => None,
        });
    }
    if ask.count.is_none() {
        let has_room = |device: &Device| fleet.is_candidate(held, ask, device);
        for node in &mut sieve.nodes {
            let seen = node.devices.iter().filter(|own| own.absence.is_none() && has_room(own));
            node.wanted = seen.count().max(1);
        }
    }
    sieve.keep("healthy", Cause::Unhealthy, |_, own| {
        let why = match &own.absence {
            Some(Absence::Unhealthy(why)) => format!("its agent reports a fault: {why}"),
            _ => format!("the request does not tolerate its taint {}", ask.repelled_by(own)?),
        };
        Some(|| why)
    });
    sieve.keep("free", Cause::InUse, |_, own| {
        let is_taken = !ask.is_admin && held.is_taken(own);
        let is_full = !own.has_room(&ask.capacity, |name| held.capacity(own, name));
        let overlaps = !held.has_counters(fleet, own, |_| Amount::default());
        (is_taken || is_full || overlaps).then_some(move || match (is_taken, is_full) {
            (true, _) => "a claim holds it".into(),
            (_, true) => room(own, ask, |name| held.capacity(own, name)),
            _ => "a claim holds a device that overlaps it".into(),
        })
    });
    sieve.keep(USABLE, Cause::NodeFilter, |bar, _| bar.as_ref().map(|why| || why.clone()));
    let binding: Vec<_> = need.constraints.iter().filter(|own| own.binds(ask)).collect();
    // Remembering only the last value is enough for two devices.
    let forgets =
        fleet.release.has(Fault::ForgetsDistinctValues) && ask.count.is_none_or(|count| count > 2);
    let enforces_distinct = !forgets && !fleet.release.has(Fault::IgnoresDistinctValues);
    for last in 0..binding.len() {
        sieve.constrain(binding.get(..=last).unwrap_or_default(), enforces_distinct);
    }
    let Sieve { steps, .. } = sieve;
    Funnel { claim: need.claim.clone(), request: ask.name.clone(), count: ask.count, steps }
}

/// What a device could give of each capacity that is too small.
fn room(device: &Device, ask: &Ask, used: impl Fn(&str) -> Amount) -> String {
    if let Some(name) = ask.capacity.keys().find(|name| device.requested_capacity(name).is_none()) {
        return format!("it has no capacity {name}");
    }
    let each = device.spec.capacity.iter().map(|(name, capacity)| {
        format!("{name} {}", capacity.most(used(name)).unwrap_or_default())
    });
    format!("it can give at most {}", Vec::from_iter(each).join(" and "))
}

impl<'a> Sieve<'a> {
    /// A device stays while its verdict is unknown.
    fn select<'c>(
        &mut self,
        name: &str,
        cause: Cause,
        judge: impl Fn(&Device) -> Option<(&'c Clause, &'c Verdict)>,
    ) {
        let mut devices = self.nodes.iter().flat_map(|own| &own.devices);
        let doubt = devices.find_map(|device| match judge(device)? {
            (_, Verdict::Unknown(why)) => Some(format!("cannot evaluate: {why}")),
            _ => None,
        });
        self.keep(name, cause, |_, device| {
            let (clause, verdict) = judge(device)?;
            // An AcceleratorNode has no capacities, so an error on its device says nothing.
            let lacks_facts = device.slice.is_empty() && clause.text.contains("capacity");
            let is_error = matches!(verdict, Verdict::Error(_)) && !lacks_facts;
            (is_error || *verdict == Verdict::No).then_some(move || match verdict {
                Verdict::Error(why) => format!("it is an error: {why}"),
                _ => clause.evidence(device),
            })
        });
        if let Some((step, doubt)) = self.steps.last_mut().zip(doubt) {
            step.detail = doubt;
        }
    }

    /// `refuse` gives a way to say why, which is used only if this is the step that fails.
    fn keep<W: FnOnce() -> String>(
        &mut self,
        name: &str,
        cause: Cause,
        refuse: impl Fn(&'a Option<String>, &'a Device) -> Option<W>,
    ) {
        let mut dropped = HashMap::new();
        for node in &mut self.nodes {
            node.devices.retain(|device| match refuse(node.bar, device) {
                Some(why) => {
                    dropped.insert(device.id, why);
                    false
                }
                None => true,
            });
            node.most = node.devices.len();
        }
        self.record(name, cause, || tally(dropped.into_values().map(|why| why())));
    }

    /// Applies the last of these. Devices must agree on all that match, so those count together.
    fn constrain(&mut self, constraints: &[&Constraint], enforces_distinct: bool) {
        let Some(last) = constraints.last() else { return };
        let matched = || constraints.iter().filter(|own| !own.is_distinct);
        let group =
            |own: &'a Device| Vec::from_iter(matched().map(|c| own.attribute(&c.attribute)));
        let mut lacking = 0;
        for node in &mut self.nodes {
            let before = node.devices.len();
            node.devices.retain(|own| own.attribute(&last.attribute).is_some());
            lacking += before - node.devices.len();
            let mut groups = HashMap::<_, HashSet<_>>::new();
            for device in &node.devices {
                let member = match last.is_distinct && enforces_distinct {
                    true => (device.attribute(&last.attribute), 0),
                    false => (None, device.id),
                };
                groups.entry(group(device)).or_default().insert(member);
            }
            node.most = groups.values().map(HashSet::len).max().unwrap_or(0);
            node.devices
                .retain(|own| groups.get(&group(own)).is_some_and(|g| g.len() >= node.wanted));
        }
        let name = format!("satisfying {}", last.describe());
        let why = || tally((0..lacking).map(|_| "the attribute is missing".into()));
        self.record(&name, Cause::Constraint, why);
    }

    fn record(&mut self, name: &str, cause: Cause, why: impl FnOnce() -> String) {
        // Many nodes may reach one device.
        let mut seen = vec![false; self.size];
        let is_new = |own: &&&Device| {
            seen.get_mut(own.id).is_some_and(|is_seen| !std::mem::replace(is_seen, true))
        };
        let devices = self.nodes.iter().flat_map(|own| &own.devices).filter(is_new).count();
        let most_on_one_node = self.nodes.iter().map(|own| own.most).max().unwrap_or(0);
        let fails = self.nodes.iter().all(|own| own.most < own.wanted)
            && self.steps.iter().all(|own| own.failed.is_none());
        let is_too_few = cause <= Cause::EmptyClass && devices > 0;
        let failed = fails.then_some(if is_too_few { Cause::TooFew } else { cause });
        let detail = if fails && !is_too_few { why() } else { String::new() };
        self.steps.push(Step { name: name.into(), devices, most_on_one_node, failed, detail });
    }
}
