//! Joins one node's report with its slices.

use std::collections::BTreeMap;

use polydra_api::node_status::{DeviceStatus, NodeStatus, ServedBy};
use polydra_kubernetes::objects::{Node, ResourceSlice, current_slices};
use polydra_model::{DRIVER, physical_name};

use super::published::{self, Published};
use crate::cluster::Reach;
use crate::fleet::device::{Api, Device};
use crate::fleet::kinds::AcceleratorKinds;
use crate::fleet::read::{Objects, has_devices_to_publish};

/// The objects that describe one node.
#[derive(Default)]
pub struct NodeObjects<'a> {
    pub node: Option<&'a Node>,
    pub report: Option<&'a NodeStatus>,
    /// The current slices of the drivers that serve accelerators.
    pub slices: Vec<&'a ResourceSlice>,
}

/// Groups the objects by the name of their node. Slices that are on no one node come under `""`.
pub fn by_node<'a>(
    objects: &'a Objects,
    kinds: &AcceleratorKinds,
) -> BTreeMap<&'a str, NodeObjects<'a>> {
    let mut nodes = BTreeMap::<&str, NodeObjects>::new();
    for node in objects.nodes.items() {
        nodes.entry(&node.metadata.name).or_default().node = Some(node);
    }
    for (name, report) in objects.each_report() {
        nodes.entry(name).or_default().report = Some(report);
    }
    for slice in current_slices(objects.slices.items()) {
        if kinds.has_driver(&slice.spec.driver) {
            nodes.entry(&slice.spec.node_name).or_default().slices.push(slice);
        }
    }
    nodes
}

impl<'a> NodeObjects<'a> {
    /// The devices that the report and the slices have. `on_published` is told each published
    /// device's position in the result.
    pub(super) fn devices(
        &self,
        name: &'a str,
        objects: &Objects,
        kinds: &AcceleratorKinds,
        mut on_published: impl FnMut(&Published<'a>, usize),
    ) -> Vec<Device<'a>> {
        let reported = self.report.map_or(&[][..], |report| &report.devices);
        let mut devices: Vec<_> = (reported.iter())
            .filter(|status| !is_replaced_by_partitions(status, reported))
            .map(|status| self.reported_device(name, status, objects, kinds))
            .collect();
        let in_slices = published::devices(&self.slices);
        // If a vendor's driver publishes a device that matches none that our agent reports, the
        // vendor's list replaces ours for that family.
        for published in in_slices.iter().filter(|published| published.driver != DRIVER) {
            if published.position_in(&devices).is_none() {
                let family = kinds.families.of_dra_driver(published.driver);
                devices
                    .retain(|device| Some(device.family) != family || device.theirs != Some(true));
            }
        }
        for published in in_slices {
            let position = published.position_in(&devices).unwrap_or(devices.len());
            match devices.get_mut(position) {
                Some(device) => published.add_to(device),
                None => devices.push(Device {
                    family: kinds.family_of(published.driver, published.name),
                    ..published.to_device(name)
                }),
            }
            on_published(&published, position);
        }
        // Without our agent's report, only the claims of all namespaces tell who holds a device.
        for device in devices.iter_mut().filter(|device| device.api == Api::Dra) {
            let has_agent = self.report.is_some() && device.driver == DRIVER;
            device.holders_hidden = !has_agent && objects.claims.reach != Reach::All;
        }
        devices
    }

    /// Adds what is true of the whole node.
    pub(super) fn add_node_facts(&self, device: &mut Device<'a>) {
        let software = &mut device.software;
        if let Some(report) = self.report {
            software.os_image = &report.os_image;
            software.kernel_version = &report.kernel_version;
            software.container_runtime_version = &report.container_runtime_version;
            software.agent_version = &report.agent_version;
        } else if let Some(info) = self.node.map(|node| &node.status.node_info) {
            software.os_image = &info.os_image;
            software.kernel_version = &info.kernel_version;
            software.container_runtime_version = &info.container_runtime_version;
        }
        if self.node.is_some_and(Node::is_down) {
            device.mark_stale("its node is not ready");
            device.allocatable = 0.0;
        }
    }

    /// A device as its agent reports it. If the user may read slices, a device that DRA serves
    /// becomes allocatable only once it is found in one.
    fn reported_device(
        &self,
        node_name: &'a str,
        status: &'a DeviceStatus,
        objects: &Objects,
        kinds: &AcceleratorKinds,
    ) -> Device<'a> {
        let mut device = Device::reported(node_name, &status.name, status);
        match status.served_by.known() {
            Some(ServedBy::Dra) => {
                (device.api, device.driver) = (Api::Dra, DRIVER);
                // The kubelet takes away the slices of an agent that has stopped.
                let has_slices = self.slices.iter().any(|slice| slice.spec.driver == DRIVER);
                let needs_slices = || self.report.is_some_and(has_devices_to_publish);
                if objects.slices.is_read() && !has_slices && needs_slices() {
                    device.mark_stale("its agent publishes nothing");
                }
            }
            Some(ServedBy::DevicePlugin) => device.api = Api::DevicePlugin,
            Some(ServedBy::Vendor) => {
                let mut families = self.report.iter().flat_map(|report| &report.families);
                let family = families.find(|family| family.name == status.family);
                let driver = family.and_then(|family| family.dra_drivers.first());
                device.driver = driver.map_or("", String::as_str);
                device.api = if driver.is_some() { Api::Dra } else { Api::DevicePlugin };
                device.theirs = Some(true);
            }
            Some(ServedBy::None) | None => {}
        }
        let is_offered = match device.api {
            Api::Dra => !objects.slices.is_read(),
            Api::DevicePlugin => self.node.is_none_or(|node| {
                let mut allocatable = kinds.counts(&node.status.allocatable);
                allocatable
                    .any(|(resource, _)| kinds.covers(resource, device.family, device.resource))
            }),
            Api::None => false,
        };
        device.allocatable = (is_offered && !device.is_withheld()).into();
        device
    }
}

/// Whether the device is split into static partitions, which are listed in its place.
fn is_replaced_by_partitions(whole: &DeviceStatus, reported: &[DeviceStatus]) -> bool {
    let is_partition =
        |other: &DeviceStatus| other.name != whole.name && physical_name(&other.name) == whole.name;
    whole.served_by == ServedBy::None
        && whole.holders.is_empty()
        && reported.iter().any(is_partition)
}
