//! Adds what our agents report: their mode, and the devices that they keep out of their slices.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use polydra_api::node_status::{DeviceStatus, HealthState, NodeStatus, ServedBy};
use polydra_kubernetes::objects;
use polydra_model::DRIVER;

use super::device::{Absence, Device};
use super::node::AgentState;
use super::pools::Inventory;

/// By family, a sentence that names what has paused it.
type Pauses = BTreeMap<String, String>;

/// The families that are paused on a node.
pub fn pauses(report: &NodeStatus) -> Pauses {
    let pauses = report.problems.iter().filter(|problem| problem.message.starts_with("paused by "));
    pauses
        .map(|problem| {
            let sentence = format!("the family {} is {}", problem.family, problem.message);
            (problem.family.clone(), sentence)
        })
        .collect()
}

impl Inventory {
    /// Adds one AcceleratorNode's status. An agent leaves a device out of its slices if the device
    /// is excluded, paused or served in another way, or is faulty and cannot be tainted.
    pub fn add_report(&mut self, node_name: &str, report: NodeStatus) {
        let Some(index) = self.node_index(node_name) else { return };
        let (pauses, pool) = (pauses(&report), Rc::<str>::from(node_name));
        let mut servable = HashMap::new();
        for device in report.devices.iter().filter(|device| is_servable(device, &pauses)) {
            *servable.entry(device.attributes.text("resourceName").into()).or_default() += 1;
        }
        if let Some(node) = self.nodes.get_mut(index) {
            let (mode, is_migrating) = (report.mode.known(), report.migrating);
            node.agent = AgentState { mode, is_migrating, servable };
        }
        for reported in report.devices {
            let is_listed =
                |node| self.devices_on(node).any(|device| stands_for(device, &reported));
            if self.nodes.get(index).is_some_and(is_listed) {
                continue;
            }
            let (id, absence) = (self.devices.len(), absence(&reported, &pauses));
            let DeviceStatus { name, attributes, .. } = reported;

            self.devices.push(Device {
                id,
                driver: DRIVER.into(),
                pool: pool.clone(),
                spec: objects::Device { name, attributes, ..objects::Device::default() },
                slice: id..id,
                counters: Vec::new(),
                qualifies_capacity_names: false,
                absence: Some(absence),
            });
            if let Some(node) = self.nodes.get_mut(index) {
                node.devices.push(id);
            }
        }
    }
}

/// Whether the device is the reported one, or a replica or a partition of it.
fn stands_for(device: &Device, reported: &DeviceStatus) -> bool {
    let suffix = device.spec.name.strip_prefix(&reported.name);
    &*device.driver == DRIVER
        && suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with("--"))
}

fn is_servable(device: &DeviceStatus, pauses: &Pauses) -> bool {
    !device.excluded
        && device.health.state != HealthState::Unhealthy
        && device.served_by != ServedBy::Vendor
        && !pauses.contains_key(&device.family)
}

fn absence(device: &DeviceStatus, pauses: &Pauses) -> Absence {
    let reason = match device.served_by.known() {
        _ if device.excluded => "the node's config excludes it",
        _ if let Some(pause) = pauses.get(&device.family) => pause,
        _ if device.health.state == HealthState::Unhealthy => {
            return Absence::Unhealthy(device.health.message.clone());
        }
        Some(ServedBy::DevicePlugin) => "it is served through the device plugin",
        Some(ServedBy::Vendor) => "it is left to the vendor's driver",
        _ => "its agent does not publish it",
    };
    Absence::Withheld(reason.into())
}
