//! Extended resources, which a device plugin serves, or a DeviceClass where none does.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::ResourceExt;
use polydra_api::node_status::Mode;
use polydra_model::DRIVER;
use polydra_slices::{ExtendedClass, serving_classes};

use super::amount::Amount;
use super::fleet::{Fleet, Host};
use super::funnel::USABLE;
use super::objects::{Amounts, ClaimSpec, DeviceClaim, DeviceClass, OtherPod, Request};
use super::report::{ALL, Blocker, Cause, Funnel, Nearest, Step, tally};

const IMPLICIT: &str = "deviceclass.resource.kubernetes.io/";

/// One that the pod asks for.
pub struct Resource<'a> {
    pub name: String,
    pub count: usize,
    /// The DeviceClass that serves it on nodes with no plugin for it.
    pub class: Option<String>,
    /// By node, the pods that have some, and how many.
    users: HashMap<&'a str, Vec<(&'a OtherPod, usize)>>,
}

/// What a pod has of each at once: a sidecar adds to the rest, and an init container runs alone.
pub fn requested(pod: &PodSpec) -> BTreeMap<String, usize> {
    let of = |container: &Container| -> Vec<(String, usize)> {
        let limits = container.resources.iter().flat_map(|own| own.limits.iter().flatten());
        let extended = limits.filter(|(name, _)| {
            name.starts_with(IMPLICIT) || name.contains('/') && !name.contains("kubernetes.io/")
        });
        extended.map(|(name, own)| (name.clone(), count(Amount::parse(&own.0)))).collect()
    };
    let (mut running, mut most) = (BTreeMap::<_, usize>::new(), BTreeMap::new());
    let is_sidecar = |own: &Container| own.restart_policy.as_deref() == Some("Always");
    let first = pod.init_containers.iter().flatten().map(|own| (own, is_sidecar(own)));
    for (container, stays) in first.chain(pod.containers.iter().map(|own| (own, true))) {
        for (name, count) in of(container).into_iter().filter(|own| own.1 > 0) {
            let now = count.saturating_add(running.get(&name).copied().unwrap_or(0));
            running.extend(stays.then(|| (name.clone(), now)));
            most.entry(name).and_modify(|most| *most = now.max(*most)).or_insert(now);
        }
    }
    most
}

/// `None` for a class that names no extended resource.
pub fn extended_class(class: &DeviceClass) -> Option<ExtendedClass> {
    let (resource, selectors) = (&class.spec.extended_resource_name, &class.spec.selectors);
    (!resource.is_empty()).then(|| ExtendedClass {
        name: class.name_any(),
        resource: resource.clone(),
        created: class.creation_timestamp(),
        selects_our_devices: selectors.is_empty()
            || selectors.iter().any(|selector| selector.cel.expression.contains(DRIVER)),
    })
}

fn count(amount: Option<Amount>) -> usize {
    amount.unwrap_or_default().whole().clamp(0, u32::MAX.into()) as usize
}

impl Fleet {
    /// On 1.34 a name that the node's status still has, even at 0, is not handed to DRA.
    pub fn has_plugin(&self, host: &Host, resource: &str) -> bool {
        let amount = host.node.status.allocatable.get(resource);
        amount.is_some_and(|amount| self.release.minor < 35 || *amount > Amount::default())
    }
}

impl<'a> Resource<'a> {
    pub fn all(pod: &PodSpec, classes: &[DeviceClass], others: &'a [OtherPod]) -> Vec<Self> {
        let classes = Vec::from_iter(classes.iter().filter_map(extended_class));
        let serving = serving_classes(&classes);
        let resource = |(name, count): (String, usize)| {
            let named = serving.get(name.as_str()).map(|class| class.name.as_str());
            let class = name.strip_prefix(IMPLICIT).or(named).map(str::to_owned);
            let mut users = HashMap::<_, Vec<_>>::new();
            for other @ OtherPod { spec, .. } in others {
                if let Some((node, count)) =
                    spec.node_name.as_deref().zip(requested(spec).get(&name))
                {
                    users.entry(node).or_default().push((other, *count));
                }
            }
            Self { name, count, class, users }
        };
        requested(pod).into_iter().map(resource).collect()
    }

    /// The claim that the scheduler would make for it.
    pub fn claim(&self) -> Option<ClaimSpec> {
        let (name, device_class_name) = (self.name.clone(), self.class.clone()?);
        let request = Request { name, device_class_name, count: self.count, ..Request::default() };
        let devices = DeviceClaim { requests: Some(vec![request]), constraints: Vec::new() };
        Some(ClaimSpec { devices })
    }

    /// The node's capacity, its healthy part, and what is free of that.
    fn stock(&self, host: &Host) -> [usize; 3] {
        let of = |all: &Amounts| count(all.get(&self.name).copied());
        let healthy = of(&host.node.status.allocatable);
        let used = self.users.get(&*host.name).into_iter().flatten().map(|own| own.1).sum();
        // The kubelet keeps the capacity of a plugin that has stopped, which is no sign of a fault.
        let agent = &host.agent;
        let is_left_over = (agent.mode == Mode::Dra.as_str() || agent.is_migrating)
            && agent.servable.contains_key(&self.name);
        [
            if is_left_over { healthy } else { of(&host.node.status.capacity) },
            healthy,
            healthy.saturating_sub(used),
        ]
    }

    pub fn bar(&self, fleet: &Fleet, host: &Host) -> Option<String> {
        let is_claimed = self.class.is_some() && !fleet.has_plugin(host, &self.name);
        let [.., free] = self.stock(host);
        (!is_claimed && free < self.count).then(|| format!("the node has too few {}", self.name))
    }

    /// `None` where only a DeviceClass serves it. `bars` are those of the pod's placement.
    pub fn funnel(&self, fleet: &Fleet, bars: &[Option<String>]) -> Option<Funnel> {
        if self.class.is_some() && !fleet.hosts.iter().any(|own| fleet.has_plugin(own, &self.name))
        {
            return None;
        }
        let stocks = fleet.hosts.iter().map(|host| self.stock(host)).zip(bars);
        let rows: Vec<_> = (stocks.clone())
            .map(|([all, healthy, free], bar)| {
                [all, healthy, free, free * usize::from(bar.is_none())]
            })
            .collect();
        let mut steps = Vec::<Step>::new();
        let tests = [
            (ALL, Cause::NoDevices),
            ("healthy", Cause::Unhealthy),
            ("free", Cause::InUse),
            (USABLE, Cause::NodeFilter),
        ];
        for (column, (name, cause)) in tests.into_iter().enumerate() {
            let counts = rows.iter().filter_map(|row| row.get(column).copied());
            let (devices, most) = (counts.clone().sum(), counts.max().unwrap_or(0));
            let fails = most < self.count && steps.iter().all(|own| own.failed.is_none());
            let is_too_few = cause == Cause::NoDevices && devices > 0;
            let failed = fails.then_some(if is_too_few { Cause::TooFew } else { cause });
            let barred = stocks.clone().filter(|([.., free], _)| *free >= self.count);
            let detail = match failed {
                Some(Cause::NodeFilter) => tally(barred.filter_map(|own| own.1.clone())),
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

    /// The largest users, on the usable node that is nearest to having enough.
    pub fn blockers<'h>(&self, usable: impl Iterator<Item = &'h Host>) -> Vec<Blocker> {
        let stocks = usable.map(|host| (host, self.stock(host)));
        let large_enough = stocks.filter(|(_, [_, healthy, _])| *healthy >= self.count);
        let Some((host, [.., mut free])) = large_enough.max_by_key(|(_, [.., free])| *free) else {
            return Vec::new();
        };
        let mut users = self.users.get(&*host.name).cloned().unwrap_or_default();
        users.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        let is_needed = |(_, count): &(_, usize)| {
            free += count;
            free - count < self.count
        };
        let blocker = |(pod, count): (&OtherPod, usize)| Blocker {
            node: host.name.clone(),
            namespace: pod.metadata.namespace.clone(),
            pods: vec![pod.metadata.name.clone()],
            claim: String::new(),
            devices: vec![format!("{count} of {}", self.name)],
        };
        users.into_iter().take_while(is_needed).map(blocker).collect()
    }

    pub fn nearest<'h>(&self, usable: impl Iterator<Item = &'h Host>) -> Option<Nearest> {
        let stocks = usable.map(|host| (host, self.stock(host)));
        let (host, [.., free]) = stocks.max_by_key(|(_, [.., free])| *free)?;
        (1..self.count).contains(&free).then(|| Nearest {
            claim: String::new(),
            request: self.name.clone(),
            change: format!("ask for {free}, not {}", self.count),
            node: host.name.clone(),
        })
    }
}
