//! Extended resources, which a device plugin serves, or a DeviceClass on nodes where none does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use polydra_api::node_status::Mode;
use polydra_kubernetes::objects::{
    CLASS_RESOURCE_PREFIX, ClaimSpec, DeviceClaim, DeviceClass, Pod, Quantities, Request,
};
use polydra_kubernetes::{ExtendedClass, serving_classes};

use crate::explain::allocator::Exclusion;
use crate::explain::inventory::{Inventory, NodeState};
use crate::explain::report::{
    ALL_DEVICES, Blocker, Cause, Funnel, Nearest, ON_USABLE_NODE, Step, tally,
};

/// An extended resource that the pod asks for.
pub struct ExtendedResource<'a> {
    pub name: String,
    pub count: usize,
    /// The DeviceClass that serves it on nodes with no plugin for it.
    pub class: Option<String>,
    /// By node, the pods that have some of it.
    users: HashMap<&'a str, Vec<User<'a>>>,
}

#[derive(Clone, Copy)]
struct User<'a> {
    pod: &'a Pod,
    count: usize,
}

/// How much one node's device plugin has of the resource.
#[derive(Clone, Copy)]
struct Stock {
    installed: usize,
    healthy: usize,
    free: usize,
}

impl<'a> ExtendedResource<'a> {
    pub fn all(
        requested: &BTreeMap<String, usize>,
        classes: &[DeviceClass],
        pods: &'a [Pod],
    ) -> Vec<Self> {
        let classes = Vec::from_iter(classes.iter().filter_map(ExtendedClass::of));
        let serving = serving_classes(&classes);
        let mut resources = Vec::from_iter(requested.iter().map(|(name, &count)| {
            let named = serving.get(name.as_str()).map(|class| class.name.as_str());
            let class = name.strip_prefix(CLASS_RESOURCE_PREFIX).or(named).map(str::to_owned);
            Self { name: name.clone(), count, class, users: HashMap::new() }
        }));
        for pod in pods.iter().filter(|pod| pod.is_bound()) {
            let held = pod.spec.extended_resources();
            for resource in &mut resources {
                if let Some(&count) = held.get(resource.name.as_str()) {
                    let user = User { pod, count: count.min(u32::MAX.into()) as usize };
                    resource.users.entry(&pod.spec.node_name).or_default().push(user);
                }
            }
        }
        resources
    }

    /// The claim that the scheduler would make for the resource, if a DeviceClass serves it.
    pub fn claim(&self) -> Option<ClaimSpec> {
        let (name, device_class_name) = (self.name.clone(), self.class.clone()?);
        let request = Request { name, device_class_name, count: self.count, ..Request::default() };
        Some(ClaimSpec { devices: DeviceClaim { requests: vec![request], ..Default::default() } })
    }

    /// Excludes a node whose plugin has too few, unless the scheduler would make a claim there.
    pub fn shortage(&self, inventory: &Inventory, node: &NodeState) -> Option<Exclusion> {
        let uses_claim = self.class.is_some() && !inventory.has_plugin(node, &self.name);
        let is_short = !uses_claim && self.stock(node).free < self.count;
        is_short.then(|| Exclusion::TooFew { resource: self.name.clone() })
    }

    /// The funnel of the device plugins' stock, or `None` if only a DeviceClass serves the
    /// resource. `placement` says for each node why the pod may not use it.
    pub fn funnel(&self, inventory: &Inventory, placement: &[Option<Exclusion>]) -> Option<Funnel> {
        let has_plugin = |node| inventory.has_plugin(node, &self.name);
        if self.class.is_some() && !inventory.nodes.iter().any(has_plugin) {
            return None;
        }
        let stocks = Vec::from_iter(inventory.nodes.iter().map(|node| self.stock(node)));
        let nodes = || stocks.iter().zip(placement);
        let mut steps = Vec::<Step>::new();
        for (name, cause) in [
            (ALL_DEVICES, Cause::NoDevices),
            ("healthy", Cause::Unhealthy),
            ("free", Cause::InUse),
            (ON_USABLE_NODE, Cause::NodeFilter),
        ] {
            let counts = nodes().map(|(stock, exclusion)| match cause {
                Cause::NoDevices => stock.installed,
                Cause::Unhealthy => stock.healthy,
                Cause::NodeFilter if exclusion.is_some() => 0,
                _ => stock.free,
            });
            let (devices, most) = (counts.clone().sum(), counts.max().unwrap_or(0));
            let fails = most < self.count && steps.iter().all(|step| step.failed.is_none());
            let is_too_few = cause == Cause::NoDevices && devices > 0;
            let failed = fails.then_some(if is_too_few { Cause::TooFew } else { cause });
            let detail = match failed {
                Some(Cause::NodeFilter) => {
                    let with_enough = nodes().filter(|(stock, _)| stock.free >= self.count);
                    let exclusions = with_enough.filter_map(|(_, exclusion)| exclusion.as_ref());
                    tally(exclusions.map(Exclusion::to_string))
                }
                Some(Cause::NoDevices) if self.class.is_none() => {
                    "no node has it, and it is no DeviceClass's extendedResourceName".into()
                }
                _ => String::new(),
            };
            steps.push(Step { name: name.into(), devices, most_on_one_node: most, failed, detail });
        }
        let (claim, request) = (String::new(), self.name.clone());
        Some(Funnel { claim, request, count: Some(self.count), steps })
    }

    /// The largest users whose end would make room, on the node that is nearest to having enough.
    pub fn blockers(&self, nodes: &[&NodeState]) -> Vec<Blocker> {
        let stocks = nodes.iter().map(|node| (node, self.stock(node)));
        let large_enough = stocks.filter(|(_, stock)| stock.healthy >= self.count);
        let Some((node, Stock { mut free, .. })) = large_enough.max_by_key(|(_, stock)| stock.free)
        else {
            return Vec::new();
        };
        let mut users = self.users.get(node.name()).cloned().unwrap_or_default();
        users.sort_by_key(|user| Reverse(user.count));
        let mut blockers = Vec::new();
        for User { pod, count } in users {
            if free >= self.count {
                break;
            }
            free += count;
            blockers.push(Blocker {
                node: node.name().into(),
                namespace: pod.metadata.namespace.clone(),
                pods: vec![pod.metadata.name.clone()],
                claim: String::new(),
                devices: vec![format!("{count} of {}", self.name)],
            });
        }
        blockers
    }

    /// The largest smaller count that one of the nodes has free.
    pub fn nearest(&self, nodes: &[&NodeState]) -> Option<Nearest> {
        let free = nodes.iter().map(|node| (node, self.stock(node).free));
        let (node, free) = free.max_by_key(|(_, free)| *free)?;
        (1..self.count).contains(&free).then(|| Nearest {
            claim: String::new(),
            request: self.name.clone(),
            change: format!("ask for {free}, not {}", self.count),
            node: node.name().into(),
        })
    }

    fn stock(&self, node: &NodeState) -> Stock {
        let count_in = |amounts: &Quantities| {
            let amount = amounts.get(&self.name).copied().unwrap_or_default();
            amount.whole().clamp(0, u32::MAX.into()) as usize
        };
        let (status, agent) = (&node.object.status, &node.agent);
        let healthy = count_in(&status.allocatable);
        let used = self.users.get(node.name()).into_iter().flatten().map(|user| user.count).sum();
        // The kubelet keeps the capacity of a plugin that has stopped, which is no sign of a fault.
        let is_left_over = (agent.mode == Some(Mode::Dra) || agent.is_migrating)
            && agent.servable.contains_key(&self.name);
        let installed = if is_left_over { healthy } else { count_in(&status.capacity) };
        Stock { installed, healthy, free: healthy.saturating_sub(used) }
    }
}
