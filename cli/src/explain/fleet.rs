//! Every driver's devices, by the nodes that reach them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use k8s_openapi::api::core::v1::NodeSelector;
use polydra_model::DRIVER;
use polydra_slices::{Fault, Release};

use super::amount::Amount;
use super::need::Ask;
use super::objects::{AcceleratorNode, DeviceSpec, Installed, Node, Slice, TaintRule};
use super::placement::selects;
use crate::wire::attributes::Scalar;

pub struct Device {
    /// Its place in the fleet.
    pub id: usize,
    pub driver: Rc<str>,
    pub pool: Rc<str>,
    pub spec: DeviceSpec,
    /// The devices of its slice.
    pub slice: Range<usize>,
    pub counters: Vec<(usize, Amount)>,
    /// Whether a request may name its capacities with or without the driver's domain.
    pub qualifies_capacity_names: bool,
    /// Set if it is installed, but the scheduler does not see it.
    pub absence: Option<Absence>,
}

pub enum Absence {
    Unhealthy(String),
    Withheld(String),
}

pub struct Host {
    pub node: Node,
    pub name: String,
    devices: Vec<usize>,
    /// What is wrong with one of its pools.
    pub flaw: Option<String>,
    pub agent: Agent,
}

/// What a node's agent reports. It is empty where there is none, or the user may not read that.
#[derive(Default)]
pub struct Agent {
    pub mode: String,
    pub is_migrating: bool,
    /// By extended resource, how many devices it could serve through either API.
    pub servable: HashMap<String, usize>,
}

pub struct Fleet {
    pub devices: Vec<Device>,
    pub hosts: Vec<Host>,
    /// The size of each shared counter.
    pub counters: Vec<Amount>,
    /// The API server's, which the scheduler is taken to share.
    pub release: Release,
    /// Whether a device shows that the scheduler counts capacity.
    pub has_shares: bool,
    by_name: HashMap<String, usize>,
}

impl Device {
    /// By `DOMAIN/NAME`.
    pub fn attribute(&self, name: &str) -> Option<&Scalar> {
        let all = self.spec.attributes.as_written();
        self.look_up(name, |name| Some(all.clone().find(|own| own.0 == name)?.1))
    }

    pub fn capacity(&self, name: &str) -> Option<Amount> {
        self.look_up(name, |name| Some(self.spec.capacity.get(name)?.value))
    }

    /// A name with no domain is in its driver's.
    fn look_up<T>(&self, name: &str, get: impl Fn(&str) -> Option<T>) -> Option<T> {
        let short = name.strip_prefix(&*self.driver).and_then(|rest| rest.strip_prefix('/'));
        short.and_then(&get).or_else(|| get(name))
    }
}

impl Fleet {
    pub fn new(nodes: Vec<Node>, slices: Vec<Slice>, release: Release) -> Self {
        let host = |node: Node| Host {
            name: node.metadata.name.clone(),
            node,
            devices: vec![],
            flaw: None,
            agent: Agent::default(),
        };
        let hosts: Vec<_> = nodes.into_iter().map(host).collect();
        let by_name = hosts.iter().map(|own| own.name.clone()).zip(0..).collect();
        let mut fleet = Self {
            devices: Vec::new(),
            hosts,
            counters: Vec::new(),
            release,
            has_shares: false,
            by_name,
        };
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for slice in slices {
            let key = (slice.spec.driver.clone(), slice.spec.pool.name.clone());
            pools.entry(key).or_default().push(slice);
        }
        for ((driver, pool), mut slices) in pools {
            let newest = slices.iter().map(|own| own.spec.pool.generation).max();
            slices.retain(|own| Some(own.spec.pool.generation) == newest);
            fleet.add_pool(driver.into(), pool.into(), slices);
        }
        fleet.has_shares = fleet.devices.iter().any(|own| own.spec.allow_multiple_allocations);
        fleet
    }

    pub fn on<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Device> {
        host.devices.iter().filter_map(|id| self.devices.get(*id))
    }

    /// Whether the scheduler checks the wrong device's capacity, as 1.34 does once it counts any.
    pub fn misreads_capacity_for(&self, ask: &Ask) -> bool {
        self.release.has(Fault::CrashesOnSharedCount)
            && (self.has_shares || !ask.capacity.is_empty())
    }

    fn add_pool(&mut self, driver: Rc<str>, pool: Rc<str>, slices: Vec<Slice>) {
        let mut counters = HashMap::new();
        for set in slices.iter().flat_map(|own| &own.spec.shared_counters) {
            for (name, counter) in &set.counters {
                counters.insert((set.name.clone(), name.clone()), self.counters.len());
                self.counters.push(counter.value);
            }
        }
        let mut names = HashSet::new();
        let twice = slices.iter().flat_map(|s| &s.spec.devices).find(|d| !names.insert(&d.name));
        let is_whole = slices.iter().all(|own| own.spec.pool.resource_slice_count == slices.len());
        let flaw = (twice.map(|device| format!("lists {} twice", device.name)))
            .or((!is_whole).then(|| "lacks some of its slices".into()))
            .map(|why| format!("the pool {driver}/{pool} {why}"));
        // Until 1.35 the scheduler takes what there is of an incomplete pool.
        let absence = flaw.clone().filter(|_| twice.is_some() || self.release.minor >= 35);
        // These releases look at a pool with counters for every node, whichever node it is on.
        if flaw.is_some()
            && !counters.is_empty()
            && self.release.has(Fault::ReadsEveryNodesCounters)
        {
            self.attach(&Vec::from_iter(0..self.hosts.len()), None, &flaw);
        }
        for Slice { spec: slice, .. } in slices {
            let hosts = self.reach(&slice.node_name, slice.all_nodes, &slice.node_selector);
            let ids = self.devices.len()..self.devices.len() + slice.devices.len();
            self.attach(&hosts, None, &flaw);
            for (spec, id) in slice.devices.into_iter().map(DeviceSpec::flattened).zip(ids.clone())
            {
                let own = self.reach(&spec.node_name, spec.all_nodes, &spec.node_selector);
                self.attach(if own.is_empty() { &hosts } else { &own }, Some(id), &flaw);
                let consumed = spec.consumes_counters.iter().flat_map(|set| {
                    set.counters.iter().filter_map(|(name, own)| {
                        Some((*counters.get(&(set.name.clone(), name.clone()))?, own.value))
                    })
                });
                self.devices.push(Device {
                    id,
                    driver: driver.clone(),
                    pool: pool.clone(),
                    counters: consumed.collect(),
                    spec,
                    slice: ids.clone(),
                    qualifies_capacity_names: self.release.qualifies_capacity_names(),
                    absence: absence.clone().map(Absence::Withheld),
                });
            }
        }
    }

    fn reach(
        &self,
        name: &str,
        is_everywhere: bool,
        selector: &Option<NodeSelector>,
    ) -> Vec<usize> {
        if !is_everywhere && selector.is_none() {
            return self.by_name.get(name).copied().into_iter().collect();
        }
        let reaches = |host: &Host| selector.as_ref().is_none_or(|own| selects(own, &host.node));
        self.hosts.iter().zip(0..).filter(|own| reaches(own.0)).map(|own| own.1).collect()
    }

    fn attach(&mut self, hosts: &[usize], device: Option<usize>, flaw: &Option<String>) {
        for index in hosts {
            if let Some(host) = self.hosts.get_mut(*index) {
                host.devices.extend(device);
                host.flaw = host.flaw.take().or_else(|| flaw.clone());
            }
        }
    }

    /// False for a rule that selects by class or by CEL, as only its alpha versions can.
    pub fn apply(&mut self, rule: &TaintRule) -> bool {
        let everything = self.release.has(Fault::TaintsAllWithoutSelector).then(Default::default);
        let Some(target) = rule.spec.device_selector.clone().or(everything) else { return true };
        if target.device_class_name.is_some() || !target.selectors.is_empty() {
            return false;
        }
        let is = |wanted: &Option<String>, own: &str| wanted.as_ref().is_none_or(|it| it == own);
        for device in &mut self.devices {
            if is(&target.driver, &device.driver)
                && is(&target.pool, &device.pool)
                && is(&target.device, &device.spec.name)
            {
                device.spec.taints.push(rule.spec.taint.clone());
            }
        }
        true
    }

    /// Adds what an agent keeps out of its slices, as it does with a faulty device that it cannot taint.
    pub fn add_unpublished(&mut self, report: AcceleratorNode) {
        let pauses = report.pauses();
        let pool: Rc<str> = report.metadata.name.into();
        let hosts = self.reach(&pool, false, &None);
        let mut agent = Agent {
            mode: report.status.mode,
            is_migrating: report.status.migrating,
            servable: HashMap::new(),
        };
        for device in report.status.devices.iter().filter(|device| is_servable(device, &pauses)) {
            *agent.servable.entry(device.attributes.text("resourceName").into()).or_default() += 1;
        }
        if let Some(host) = hosts.first().and_then(|index| self.hosts.get_mut(*index)) {
            host.agent = agent;
        }
        for own in report.status.devices {
            let mut published = hosts.iter().filter_map(|index| self.hosts.get(*index));
            let is_it = |other: &Device| {
                // Replicas have its name and a suffix.
                let rest = other.spec.name.strip_prefix(&own.name);
                &*other.driver == DRIVER
                    && rest.is_some_and(|r| r.is_empty() || r.starts_with("--"))
            };
            if published.any(|host| self.on(host).any(is_it)) {
                continue;
            }
            let (id, absence) = (self.devices.len(), Some(absence(&own, &pauses)));
            let attributes = own.attributes.typed();
            let spec = DeviceSpec { name: own.name, attributes, ..DeviceSpec::default() };
            let (driver, pool, counters) = (DRIVER.into(), pool.clone(), Vec::new());
            self.devices.push(Device {
                id,
                driver,
                pool,
                spec,
                slice: id..id,
                counters,
                qualifies_capacity_names: false,
                absence,
            });
            self.attach(&hosts, Some(id), &None);
        }
    }
}

fn is_servable(device: &Installed, pauses: &BTreeMap<String, String>) -> bool {
    !device.excluded
        && device.health.state != "Unhealthy"
        && device.served_by != "Vendor"
        && !pauses.contains_key(&device.family)
}

fn absence(device: &Installed, pauses: &BTreeMap<String, String>) -> Absence {
    let why = match &*device.served_by {
        _ if device.excluded => "the node's config excludes it",
        _ if let Some(pause) = pauses.get(&device.family) => pause,
        _ if device.health.state == "Unhealthy" => {
            return Absence::Unhealthy(device.health.message.clone());
        }
        "DevicePlugin" => "it is served through the device plugin",
        "Vendor" => "it is left to the vendor's driver",
        _ => "its agent does not publish it",
    };
    Absence::Withheld(why.into())
}
