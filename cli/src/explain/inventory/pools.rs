//! Builds the inventory from Nodes and ResourceSlices, as the scheduler gathers its pools.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use k8s_openapi::api::core::v1::NodeSelector;
use polydra_kubernetes::objects::{
    DeviceTaintRule, Node, ResourceSlice, SliceSpec, newest_generation,
};
use polydra_kubernetes::{Fault, Release};
use polydra_model::Quantity;

use super::device::{Absence, CounterUse, Device};
use super::node::{NodeState, allows};

pub struct Inventory {
    pub devices: Vec<Device>,
    pub nodes: Vec<NodeState>,
    /// The size of each shared counter.
    pub counters: Vec<Quantity>,
    /// The scheduler's release.
    pub release: Release,
    /// Whether any device is shared, which shows that the scheduler counts capacity.
    pub has_shared_devices: bool,
    node_by_name: HashMap<String, usize>,
}

/// The named rule selects by class or by CEL, as only its alpha versions can.
#[derive(Debug, thiserror::Error)]
#[error("cannot evaluate the selectors of DeviceTaintRule {0}")]
pub struct UnsupportedTaintRule(String);

impl Inventory {
    pub fn new(nodes: Vec<Node>, slices: Vec<ResourceSlice>, release: Release) -> Self {
        let mut inventory = Self {
            devices: Vec::new(),
            node_by_name: nodes.iter().map(|node| node.metadata.name.clone()).zip(0..).collect(),
            nodes: nodes.into_iter().map(NodeState::new).collect(),
            counters: Vec::new(),
            release,
            has_shared_devices: false,
        };
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for ResourceSlice { spec, .. } in slices {
            pools.entry((spec.driver.clone(), spec.pool.name.clone())).or_default().push(spec);
        }
        for ((driver, pool), mut slices) in pools {
            let generations = slices.iter().map(|slice| slice.pool.generation);
            let newest = newest_generation(generations, |generation| *generation).next();
            slices.retain(|slice| Some(slice.pool.generation) == newest);
            inventory.add_pool(driver.into(), pool.into(), slices);
        }
        inventory.has_shared_devices = inventory.devices.iter().any(Device::is_shared);
        inventory
    }

    /// The devices that the node can use.
    pub fn devices_on<'a>(&'a self, node: &'a NodeState) -> impl Iterator<Item = &'a Device> {
        node.devices.iter().filter_map(|id| self.devices.get(*id))
    }

    /// Whether the scheduler leaves an extended resource to the node's device plugin, and does not
    /// hand it to DRA. 1.34 does so while the node's status has the name, even at 0.
    pub fn has_plugin(&self, node: &NodeState, resource: &str) -> bool {
        let amount = node.object.status.allocatable.get(resource);
        amount.is_some_and(|amount| self.release.minor < 35 || *amount > Quantity::ZERO)
    }

    /// Adds the rule's taint to each device that it selects.
    pub fn apply_taint_rule(&mut self, rule: &DeviceTaintRule) -> Result<(), UnsupportedTaintRule> {
        let everything = self.release.has(Fault::TaintsAllWithoutSelector).then(Default::default);
        let Some(selector) = rule.spec.device_selector.clone().or(everything) else {
            return Ok(());
        };
        if selector.device_class_name.is_some() || !selector.selectors.is_empty() {
            return Err(UnsupportedTaintRule(rule.metadata.name.clone()));
        }
        let matches = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted == actual)
        };
        for device in &mut self.devices {
            if matches(&selector.driver, &device.driver)
                && matches(&selector.pool, &device.pool)
                && matches(&selector.device, &device.spec.name)
            {
                device.spec.taints.push(rule.spec.taint.clone());
            }
        }
        Ok(())
    }

    pub(super) fn node_index(&self, name: &str) -> Option<usize> {
        self.node_by_name.get(name).copied()
    }

    fn add_pool(&mut self, driver: Rc<str>, pool: Rc<str>, slices: Vec<SliceSpec>) {
        let mut counters = HashMap::new();
        for set in slices.iter().flat_map(|slice| &slice.shared_counters) {
            for (name, counter) in &set.counters {
                counters.insert((set.name.clone(), name.clone()), self.counters.len());
                self.counters.push(counter.value);
            }
        }
        let mut names = HashSet::new();
        let mut devices = slices.iter().flat_map(|slice| &slice.devices);
        let duplicate = devices.find(|device| !names.insert(&device.name));
        let is_complete =
            slices.iter().all(|slice| slice.pool.resource_slice_count == slices.len());
        let error = (duplicate.map(|device| format!("lists {} twice", device.name)))
            .or((!is_complete).then(|| "lacks some of its slices".into()))
            .map(|problem| format!("the pool {driver}/{pool} {problem}"));
        // Until 1.35 the scheduler takes what there is of an incomplete pool.
        let withheld = error.clone().filter(|_| duplicate.is_some() || self.release.minor >= 35);
        // These releases look at a pool with counters for every node, whichever node it is on.
        if error.is_some()
            && !counters.is_empty()
            && self.release.has(Fault::ReadsEveryNodesCounters)
        {
            self.attach(&Vec::from_iter(0..self.nodes.len()), None, &error);
        }
        for slice in slices {
            let of_slice =
                self.select_nodes(&slice.node_name, slice.all_nodes, &slice.node_selector);
            let ids = self.devices.len()..self.devices.len() + slice.devices.len();
            self.attach(&of_slice, None, &error);
            for (spec, id) in slice.devices.into_iter().zip(ids.clone()) {
                let of_device =
                    self.select_nodes(&spec.node_name, spec.all_nodes, &spec.node_selector);
                let nodes = if of_device.is_empty() { &of_slice } else { &of_device };
                self.attach(nodes, Some(id), &error);
                let consumed = spec.consumes_counters.iter().flat_map(|set| {
                    set.counters.iter().filter_map(|(name, amount)| {
                        let counter = *counters.get(&(set.name.clone(), name.clone()))?;
                        Some(CounterUse { counter, amount: amount.value })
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
                    absence: withheld.clone().map(Absence::Withheld),
                });
            }
        }
    }

    /// The indexes of the nodes that a slice's or a device's three node fields select.
    fn select_nodes(
        &self,
        name: &str,
        all_nodes: bool,
        selector: &Option<NodeSelector>,
    ) -> Vec<usize> {
        if !all_nodes && selector.is_none() {
            return self.node_index(name).into_iter().collect();
        }
        let is_selected = |node| selector.as_ref().is_none_or(|selector| allows(selector, node));
        let nodes = self.nodes.iter().enumerate();
        nodes.filter_map(|(index, node)| is_selected(node).then_some(index)).collect()
    }

    /// Gives the nodes a device, and their pool's error unless they have one already.
    fn attach(&mut self, nodes: &[usize], device: Option<usize>, pool_error: &Option<String>) {
        for index in nodes {
            if let Some(node) = self.nodes.get_mut(*index) {
                node.devices.extend(device);
                node.pool_error = node.pool_error.take().or_else(|| pool_error.clone());
            }
        }
    }
}
