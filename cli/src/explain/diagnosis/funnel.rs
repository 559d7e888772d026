//! How many devices are left for one request after each test, and which test leaves too few.

use std::collections::{HashMap, HashSet};

use polydra_model::Quantity;

use crate::cel::Verdict;
use crate::explain::allocator::{
    Allocator, Claim, Constraint, Exclusion, Objection, Request, enforces_distinct_attribute,
    has_capacity_for, objection,
};
use crate::explain::inventory::{Absence, Device, most_available};
use crate::explain::report::{ALL_DEVICES, Cause, Funnel, ON_USABLE_NODE, Step, tally};

/// The devices that are left on one node.
struct Remaining<'a> {
    exclusion: Option<&'a Exclusion>,
    devices: Vec<&'a Device>,
    /// How many the request needs on this node.
    needed: usize,
    /// The most of them that one allocation could have.
    most: usize,
}

/// Narrows the devices test by test, and records a step for each test.
struct FunnelBuilder<'a> {
    inventory_size: usize,
    nodes: Vec<Remaining<'a>>,
    steps: Vec<Step>,
}

pub fn funnel(allocator: &Allocator, claim: &Claim, request: &Request) -> Funnel {
    let (inventory, holdings) = (allocator.inventory, &allocator.holdings);
    let nodes = (inventory.nodes.iter().zip(&allocator.exclusions))
        .filter(|(node, _)| allocator.is_needed_on(node, claim))
        .map(|(node, exclusion)| Remaining {
            exclusion: exclusion.as_ref(),
            devices: inventory.devices_on(node).collect(),
            needed: request.count.unwrap_or(1),
            most: 0,
        });
    let mut builder = FunnelBuilder {
        inventory_size: inventory.devices.len(),
        nodes: nodes.collect(),
        steps: Vec::new(),
    };

    builder.filter(ALL_DEVICES, Cause::NoDevices, |_, _| None::<fn() -> String>);
    let name = format!("in class {}", request.class);
    builder.select(&name, Cause::EmptyClass, |device| objection(&request.class_selectors, device));
    for clause in request.selectors.iter().flatten() {
        let name = format!("passing `{}`", clause.text);
        builder.select(&name, Cause::Selector, |device| Some(Objection::of(clause, device)));
    }
    if !request.capacity.is_empty() {
        let asked = request.capacity.iter().map(|(name, amount)| format!("{name} {amount}"));
        let name = format!("able to give {}", Vec::from_iter(asked).join(" and "));
        builder.filter(&name, Cause::Capacity, |_, device| {
            let is_too_small = !device.has_room(&request.capacity, |_| Quantity::ZERO);
            (is_too_small && device.absence.is_none())
                .then_some(|| describe_room(device, request, |_| Quantity::ZERO))
        });
    }
    if builder.devices().any(|device| matches!(device.absence, Some(Absence::Withheld(_)))) {
        builder.filter("offered through DRA", Cause::NotOffered, |_, device| {
            match &device.absence {
                Some(Absence::Withheld(reason)) => Some(|| reason.clone()),
                _ => None,
            }
        });
    }
    if request.wants_all() {
        for node in &mut builder.nodes {
            let candidates = node.devices.iter().filter(|device| {
                device.absence.is_none() && has_capacity_for(inventory, holdings, request, device)
            });
            node.needed = candidates.count().max(1);
        }
    }
    builder.filter("healthy", Cause::Unhealthy, |_, device| {
        let reason = if let Some(Absence::Unhealthy(fault)) = &device.absence {
            format!("its agent reports a fault: {fault}")
        } else {
            let taint = request.untolerated_taint(device)?;
            format!("the request does not tolerate its taint {taint}")
        };
        Some(|| reason)
    });
    builder.filter("free", Cause::InUse, |_, device| {
        let used = move |name: &str| holdings.used_capacity(device, name);
        let is_taken = !request.admin_access && holdings.is_taken(device);
        let is_full = !device.has_room(&request.capacity, used);
        let overlaps = !holdings.leave_counters_for(inventory, device, |_| Quantity::ZERO);
        (is_taken || is_full || overlaps).then_some(move || match (is_taken, is_full) {
            (true, _) => "a claim holds it".into(),
            (_, true) => describe_room(device, request, used),
            _ => "a claim holds a device that overlaps it".into(),
        })
    });
    builder.filter(ON_USABLE_NODE, Cause::NodeFilter, |exclusion, _| {
        exclusion.map(|exclusion| || exclusion.to_string())
    });
    let enforces_distinct = enforces_distinct_attribute(inventory.release, request);
    let mut applied = Vec::new();
    for constraint in claim.constraints.iter().filter(|rule| rule.applies_to(request)) {
        applied.push(constraint);
        builder.constrain(&applied, enforces_distinct);
    }
    let FunnelBuilder { steps, .. } = builder;
    Funnel { claim: claim.name.clone(), request: request.name.clone(), count: request.count, steps }
}

/// Says what a device that is too small for the request could give.
fn describe_room(device: &Device, request: &Request, used: impl Fn(&str) -> Quantity) -> String {
    let mut asked = request.capacity.keys();
    if let Some(name) = asked.find(|name| device.requested_capacity(name).is_none()) {
        return format!("it has no capacity {name}");
    }
    let amounts = device.spec.capacity.iter().map(|(name, capacity)| {
        format!("{name} {}", most_available(capacity, used(name)).unwrap_or_default())
    });
    format!("it can give at most {}", Vec::from_iter(amounts).join(" and "))
}

impl<'a> FunnelBuilder<'a> {
    fn devices(&self) -> impl Iterator<Item = &'a Device> {
        self.nodes.iter().flat_map(|node| node.devices.iter().copied())
    }

    /// Drops the devices that a selector refuses or fails on. One whose verdict is unknown stays,
    /// and the step says so.
    fn select<'c>(
        &mut self,
        name: &str,
        cause: Cause,
        objection: impl Fn(&Device) -> Option<Objection<'c>>,
    ) {
        let doubt = self.devices().find_map(|device| match objection(device)?.verdict {
            Verdict::Unknown(reason) => Some(format!("cannot evaluate: {reason}")),
            _ => None,
        });
        self.filter(name, cause, |_, device| {
            let Objection { clause, verdict } = objection(device)?;
            // An AcceleratorNode has no capacities, so an error on its device says nothing.
            let lacks_facts = device.slice.is_empty() && clause.text.contains("capacity");
            let is_error = matches!(verdict, Verdict::Error(_)) && !lacks_facts;
            (is_error || *verdict == Verdict::No).then_some(move || match verdict {
                Verdict::Error(error) => format!("it is an error: {error}"),
                _ => clause.evidence(device.for_selectors()),
            })
        });
        if let Some((step, doubt)) = self.steps.last_mut().zip(doubt) {
            step.detail = doubt;
        }
    }

    /// Drops each device for which `refuse` returns a reason. The reason is a function, since it is
    /// put into words only if this is the step that fails.
    fn filter<Reason: FnOnce() -> String>(
        &mut self,
        name: &str,
        cause: Cause,
        refuse: impl Fn(Option<&'a Exclusion>, &'a Device) -> Option<Reason>,
    ) {
        let mut dropped = HashMap::new();
        for node in &mut self.nodes {
            node.devices.retain(|device| match refuse(node.exclusion, device) {
                Some(reason) => {
                    dropped.insert(device.id, reason);
                    false
                }
                None => true,
            });
            node.most = node.devices.len();
        }
        self.record(name, cause, || tally(dropped.into_values().map(|reason| reason())));
    }

    /// Applies the last of these constraints. The devices of one allocation must agree on every
    /// `matchAttribute`, so they are grouped by all those so far.
    fn constrain(&mut self, constraints: &[&Constraint], enforces_distinct: bool) {
        let Some(last) = constraints.last() else { return };
        let group_of = |device: &'a Device| {
            let matched = constraints.iter().filter(|constraint| !constraint.is_distinct);
            Vec::from_iter(matched.map(|constraint| device.attribute(&constraint.attribute)))
        };
        let mut lacking = 0;
        for node in &mut self.nodes {
            let before = node.devices.len();
            node.devices.retain(|device| device.attribute(&last.attribute).is_some());
            lacking += before - node.devices.len();
            let mut groups = HashMap::<_, HashSet<_>>::new();
            for device in &node.devices {
                // Devices that must differ count once for each value, and others once each.
                let member = if last.is_distinct && enforces_distinct {
                    (device.attribute(&last.attribute), 0)
                } else {
                    (None, device.id)
                };
                groups.entry(group_of(device)).or_default().insert(member);
            }
            node.most = groups.values().map(HashSet::len).max().unwrap_or(0);
            node.devices.retain(|device| {
                groups.get(&group_of(device)).is_some_and(|group| group.len() >= node.needed)
            });
        }
        let name = format!("satisfying {}", last.describe());
        let reasons = || tally((0..lacking).map(|_| "the attribute is missing".into()));
        self.record(&name, Cause::Constraint, reasons);
    }

    fn record(&mut self, name: &str, cause: Cause, reasons: impl FnOnce() -> String) {
        // A device that many nodes can use counts once.
        let mut seen = vec![false; self.inventory_size];
        let is_new = |device: &&Device| {
            seen.get_mut(device.id).is_some_and(|is_seen| !std::mem::replace(is_seen, true))
        };
        let devices = self.devices().filter(is_new).count();
        let most_on_one_node = self.nodes.iter().map(|node| node.most).max().unwrap_or(0);
        let fails = self.nodes.iter().all(|node| node.most < node.needed)
            && self.steps.iter().all(|step| step.failed.is_none());
        let is_too_few = cause <= Cause::EmptyClass && devices > 0;
        let failed = fails.then_some(if is_too_few { Cause::TooFew } else { cause });
        let detail = if fails && !is_too_few { reasons() } else { String::new() };
        self.steps.push(Step { name: name.into(), devices, most_on_one_node, failed, detail });
    }
}
