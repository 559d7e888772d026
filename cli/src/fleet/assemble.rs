//! Joins what Nodes, AcceleratorNodes and slices say of each node, so that no device is there twice.

use std::collections::{BTreeMap, HashMap};

use polydra_api::node_status::Activity;
use polydra_model::{DRIVER, physical_name};

use super::device::{Api, Device, Software};
use super::dra::Slice;
use super::objects::{Health, Node, ReportStatus, Reported};
use super::published::{self, Published};
use super::read::{Objects, Reach};
use super::{Kinds, holders, plugins};

/// Everything about one node. Devices that are on no node have one without a name.
#[derive(Default)]
pub struct Host<'a> {
    pub node: Option<&'a Node>,
    pub report: Option<&'a ReportStatus>,
    pub slices: Vec<&'a Slice>,
}

pub fn hosts<'a>(objects: &'a Objects, kinds: &Kinds) -> BTreeMap<&'a str, Host<'a>> {
    let mut hosts = BTreeMap::<&str, Host>::new();
    for node in objects.nodes.items() {
        hosts.entry(&node.metadata.name).or_default().node = Some(node);
    }
    for report in objects.reports.items() {
        hosts.entry(&report.metadata.name).or_default().report = Some(&report.status);
    }
    for slice in published::current(objects.slices.items()) {
        if kinds.has_driver(&slice.spec.driver) == Some(true) {
            hosts.entry(&slice.spec.node_name).or_default().slices.push(slice);
        }
    }
    hosts
}

/// By node and name. With `only_listed`, of the Nodes that were listed and no other.
pub fn devices<'a>(objects: &'a Objects, kinds: &Kinds, only_listed: bool) -> Vec<Device<'a>> {
    let (mut all, mut index) = (Vec::new(), holders::Index::new());
    let mut pods = HashMap::<_, Vec<_>>::new();
    for pod in &objects.bound.items {
        pods.entry(pod.spec.node_name.as_str()).or_default().push(pod);
    }
    for (name, host) in hosts(objects, kinds) {
        // What a deleted Node has left behind is no capacity.
        let is_gone = objects.nodes.is_read() && (only_listed || !name.is_empty());
        if host.node.is_none() && is_gone {
            continue;
        }
        let (mut devices, published) = host.devices(name, objects, kinds);
        for (at, own) in published {
            let key = |offer: &'a super::dra::Offer| (own.driver, own.pool, offer.name.as_str());
            index.extend(own.offers.iter().map(|offer| (key(offer), all.len() + at)));
        }
        if let Some(node) = host.node {
            let pods = pods.get(name).map_or(&[][..], Vec::as_slice);
            plugins::add_capacity(&mut devices, node, pods, objects, kinds);
        }
        devices.iter_mut().for_each(|device| host.settle(device));
        all.extend(devices);
    }
    holders::add(&mut all, index, objects, kinds);
    // While a node changes API, neither API offers a held device, which still serves its holder.
    for device in &mut all {
        if !device.health.is_unhealthy() && !device.excluded && !device.is_stale {
            device.allocatable = device.allocatable.max(device.held(None));
        }
    }
    all.sort_by_key(|device| (device.node, device.name));
    all
}

impl<'a> Host<'a> {
    /// And for each device of its slices, which of those it is.
    fn devices(
        &self,
        name: &'a str,
        objects: &Objects,
        kinds: &Kinds,
    ) -> (Vec<Device<'a>>, Vec<(usize, Published<'a>)>) {
        let published = published::devices(&self.slices);
        let reported = self.report.map_or(&[][..], |report| &report.devices);
        let is_split = |whole: &Reported| {
            let is_part =
                |own: &Reported| own.name != whole.name && physical_name(&own.name) == whole.name;
            whole.served_by == "None" && whole.holders.is_empty() && reported.iter().any(is_part)
        };
        let mut devices: Vec<_> = (reported.iter().filter(|own| !is_split(own)))
            .map(|own| self.reported(name, own, objects, kinds))
            .collect();
        let place = |devices: &[Device], own: &Published| {
            devices.iter().position(|device| match own.driver {
                DRIVER => device.name == own.name,
                _ => device.offers.is_empty() && own.is_the_same_as(device.attributes),
            })
        };
        // Where a vendor's devices cannot be paired with what our agent sees, its word counts.
        for own in published.iter().filter(|own| own.driver != DRIVER) {
            if place(&devices, own).is_none() {
                let family = kinds.families.of_dra_driver(own.driver);
                devices.retain(|it| Some(it.family) != family || it.theirs != Some(true));
            }
        }
        let mut placed = Vec::new();
        for own in published {
            let at = place(&devices, &own).unwrap_or(devices.len());
            match devices.get_mut(at) {
                Some(device) => own.offer(device),
                None => devices.push(Device {
                    family: kinds.family_of(own.driver, own.name),
                    ..own.describe(name)
                }),
            }
            placed.push((at, own));
        }
        // Claims are all that tells who holds these.
        for device in devices.iter_mut().filter(|device| device.api == Api::Dra) {
            let has_agent = self.report.is_some() && device.driver == DRIVER;
            device.holders_hidden = !has_agent && objects.claims.reach != Reach::All;
        }
        (devices, placed)
    }

    fn reported(
        &self,
        node: &'a str,
        own: &'a Reported,
        objects: &Objects,
        kinds: &Kinds,
    ) -> Device<'a> {
        let mut device = Device::reported(node, &own.name, own);
        let is_offered = match own.served_by.as_str() {
            "DRA" => {
                (device.api, device.driver) = (Api::Dra, DRIVER);
                // The kubelet takes away the slices of an agent that has stopped.
                let has_slices = self.slices.iter().any(|slice| slice.spec.driver == DRIVER);
                let needs_slices = self.report.is_some_and(ReportStatus::has_devices_to_publish);
                if objects.slices.is_read() && needs_slices && !has_slices {
                    device.forget("its agent publishes nothing");
                }
                !objects.slices.is_read()
            }
            "DevicePlugin" => {
                device.api = Api::DevicePlugin;
                self.node.is_none_or(|node| plugins::is_offered(node, &device, kinds))
            }
            "Vendor" => {
                let mut families = self.report.iter().flat_map(|report| &report.families);
                let driver =
                    families.find(|it| it.name == own.family).and_then(|it| it.dra_drivers.first());
                device.driver = driver.map_or("", String::as_str);
                device.api = if driver.is_some() { Api::Dra } else { Api::DevicePlugin };
                device.theirs = Some(true);
                match driver {
                    Some(_) => !objects.slices.is_read(),
                    None => self.node.is_none_or(|node| plugins::is_offered(node, &device, kinds)),
                }
            }
            _ => false,
        };
        device.allocatable = (is_offered && !device.health.is_unhealthy()).into();
        device
    }

    /// Adds what is true of the whole node.
    fn settle(&self, device: &mut Device<'a>) {
        let software = &mut device.software;
        if let Some(info) = self.node.map(|node| &node.status.node_info) {
            (software.os_image, software.kernel_version) = (&info.os_image, &info.kernel_version);
            software.container_runtime_version = &info.container_runtime_version;
        }
        if let Some(report) = self.report {
            (software.os_image, software.kernel_version) =
                (&report.os_image, &report.kernel_version);
            software.container_runtime_version = &report.container_runtime_version;
            software.agent_version = &report.agent_version;
        }
        if self.node.is_some_and(Node::is_down) {
            device.forget("its node is not ready");
            device.allocatable = 0.0;
        }
    }
}

impl<'a> Device<'a> {
    pub(super) fn reported(node: &'a str, name: &'a str, own: &'a Reported) -> Self {
        let software = Software {
            product: &own.product,
            driver_version: &own.driver_version,
            firmware_version: &own.firmware_version,
            ..Software::default()
        };
        let bare = Self::new(node, name).with(&own.attributes);
        Self {
            family: &own.family,
            health: if own.health.state.is_empty() {
                bare.health.clone()
            } else {
                own.health.clone()
            },
            theirs: Some(false),
            excluded: own.excluded,
            activity: own.activity,
            software,
            ..bare
        }
    }

    /// What an agent last wrote says nothing of the present.
    fn forget(&mut self, why: &str) {
        (self.activity, self.is_stale) = (Activity::default(), true);
        if !self.health.is_unhealthy() {
            self.health = Health { message: why.into(), ..Health::of("Unknown", "") };
        }
    }
}
