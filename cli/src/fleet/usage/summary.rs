//! The answer of `polydra usage`. Its JSON is a public contract.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::classes::Variant;
use polydra_api::node_status::UsefulWhen;
use polydra_kubernetes::objects::DeviceClass;
use serde::Serialize;

use super::classes::DeviceClasses;
use super::demand::{self, Waiting};
use super::tally::Tally;
use crate::fleet::device::{Device, Holder};
use crate::fleet::format::first_few;
use crate::fleet::view::Fleet;

const NO_CLASS: &str = "(none)";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Class,
    Model,
    Node,
    Namespace,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage<'a> {
    pub by: By,
    pub groups: Vec<Group>,
    /// Counts each device once, though it may be in several classes.
    pub total: Tally,
    /// Each threshold for useful work that some agent applies.
    pub useful_when: Vec<UsefulWhen>,
    pub waiting: Vec<Waiting<'a>>,
    pub idle: Vec<Idle<'a>>,
    pub missing: Vec<String>,
}

#[derive(Serialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// A holder of a device that is known to do no useful work.
#[derive(Serialize)]
pub struct Idle<'a> {
    pub node: &'a str,
    pub device: &'a str,
    pub model: String,
    pub active: Option<bool>,
    /// What it pays for the device, if its class has a price.
    #[serde(rename = "costPerHour", skip_serializing_if = "Option::is_none")]
    pub cost_per_hour: Option<f64>,
    #[serde(skip)]
    pub of: &'a Device<'a>,
    #[serde(flatten)]
    pub holder: &'a Holder<'a>,
}

impl<'a> Usage<'a> {
    /// With a `namespace`, only what it holds counts as requested, active or useful.
    pub fn new(
        fleet: &'a Fleet,
        devices: &'a [Device],
        by: By,
        namespace: Option<&str>,
        shows_every_class: bool,
    ) -> Self {
        let mut usage = Self {
            by,
            groups: Vec::new(),
            total: Tally::new(fleet.objects.has_inventory()),
            useful_when: thresholds(fleet),
            waiting: demand::waiting(fleet, namespace),
            idle: idle(devices, namespace),
            missing: fleet.missing.clone(),
        };
        devices.iter().for_each(|device| usage.total.add(device, namespace));
        let groups_of_each = match by {
            By::Class => usage.classes(fleet, devices, shows_every_class),
            By::Model => devices.iter().map(|device| vec![model(device)]).collect(),
            By::Node => devices.iter().map(|device| vec![device.node.into()]).collect(),
            By::Namespace => devices.iter().map(|device| namespaces(device, namespace)).collect(),
        };
        usage.add_groups(devices, groups_of_each, namespace);
        usage
    }

    /// Each device's classes. Many classes only narrow another, or stand for an extended resource,
    /// so the plain table has those only if a pod waits for them.
    fn classes(&mut self, fleet: &Fleet, devices: &[Device], shows_all: bool) -> Vec<Vec<String>> {
        let awaited: BTreeSet<_> = self.waiting.iter().map(|waiting| waiting.class).collect();
        let is_shown = |class: &&DeviceClass| {
            let name = class.metadata.name.as_str();
            let narrows =
                Variant::parse(name).is_some_and(|(_, variant)| variant != Variant::Whole);
            let is_main = !narrows && class.spec.extended_resource_name.is_empty();
            shows_all || awaited.contains(name) || is_main
        };
        let shown = Vec::from_iter(fleet.objects.classes.items().iter().filter(is_shown));
        let DeviceClasses { of_each_device, undecided } = DeviceClasses::new(devices, &shown);
        if !undecided.is_empty() {
            let names = first_few(undecided, true);
            self.missing.push(format!(
                "the selectors of {names} cannot be evaluated here, so devices of theirs may be \
                 missing"
            ));
        }
        let names = |classes: Vec<&str>| match classes.as_slice() {
            [] => vec![NO_CLASS.into()],
            _ => classes.into_iter().map(String::from).collect(),
        };
        of_each_device.into_iter().map(names).collect()
    }

    /// A class or a namespace that only waits gets a group too.
    fn add_groups(
        &mut self,
        devices: &[Device],
        groups_of_each: Vec<Vec<String>>,
        namespace: Option<&str>,
    ) {
        let empty = Tally::new(self.by != By::Namespace && self.total.installed.is_some());
        let waiting = self.waiting.iter().filter_map(|waiting| match self.by {
            By::Class => Some(waiting.class),
            By::Namespace => Some(waiting.namespace),
            By::Model | By::Node => None,
        });
        let mut groups: BTreeMap<_, _> = waiting.map(|name| (name.to_owned(), empty)).collect();
        for (device, names) in devices.iter().zip(groups_of_each) {
            for name in names {
                let of_group = (self.by == By::Namespace).then(|| name.clone());
                groups.entry(name).or_insert(empty).add(device, of_group.as_deref().or(namespace));
            }
        }
        self.groups = groups.into_iter().map(|(name, tally)| Group { name, tally }).collect();
    }
}

/// The device's model, or failing that the most specific name that it has.
fn model(device: &Device) -> String {
    let stand_ins = [device.resource, device.family, device.driver];
    let name = match stand_ins.into_iter().find(|name| !name.is_empty()) {
        Some(stand_in) if device.model.is_empty() => stand_in.into(),
        _ => device.model_text(),
    };
    if device.theirs == Some(true) { name + " (theirs)" } else { name }
}

/// The holders that use the device, and whose namespace is known and is the one asked for.
fn users<'a>(device: &'a Device, namespace: Option<&str>) -> impl Iterator<Item = &'a Holder<'a>> {
    device.holders.iter().filter(move |holder| {
        !holder.admin_access
            && !holder.namespace.is_empty()
            && namespace.is_none_or(|name| holder.namespace == name)
    })
}

fn namespaces(device: &Device, only: Option<&str>) -> Vec<String> {
    let mut names = Vec::from_iter(users(device, only).map(|holder| holder.namespace.to_owned()));
    names.dedup();
    names
}

fn idle<'a>(devices: &'a [Device], namespace: Option<&str>) -> Vec<Idle<'a>> {
    let mut idle = Vec::new();
    for device in devices {
        let active = device.activity.active;
        if device.activity.useful.or(active) != Some(false) {
            continue;
        }
        for holder in users(device, namespace).filter(|holder| holder.prepared != Some(false)) {
            let model = device.model_text();
            idle.push(Idle {
                node: device.node,
                device: device.name,
                model,
                active,
                cost_per_hour: None,
                of: device,
                holder,
            });
        }
    }
    idle
}

fn thresholds(fleet: &Fleet) -> Vec<UsefulWhen> {
    let mut distinct = BTreeMap::new();
    // A status that no agent has written yet has only the default threshold.
    for (_, report) in fleet.objects.each_report() {
        if !report.agent_version.is_empty() {
            let threshold = report.useful_when;
            distinct.insert((threshold.utilization.to_bits(), threshold.for_seconds), threshold);
        }
    }
    distinct.into_values().collect()
}
