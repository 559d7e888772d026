//! `polydra usage`: how much of the fleet is there, asked for and put to work.

mod classes;
mod demand;
mod render;
mod tally;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use polydra_api::classes::Variant;
use polydra_api::node_status::UsefulWhen;
use serde::Serialize;

use super::device::{Device, Holder};
use super::dra::Class;
use super::{Fleet, Scope, tell, words};
use crate::flags::Format;
use demand::Waiting;
use tally::Tally;

const NO_CLASS: &str = "(none)";

#[derive(clap::Args)]
pub struct Args {
    /// What each row is
    #[arg(long, env = "POLYDRA_BY", value_name = "GROUP", default_value = "model")]
    by: By,

    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
enum By {
    Class,
    Model,
    Node,
    Namespace,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage<'a> {
    by: By,
    groups: Vec<Group>,
    /// Of each device once, though it may be in several classes.
    total: Tally,
    /// Each threshold that an agent uses.
    useful_when: Vec<UsefulWhen>,
    waiting: Vec<Waiting<'a>>,
    idle: Vec<Idle<'a>>,
    missing: Vec<String>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    #[serde(flatten)]
    tally: Tally,
}

/// A holder of a device that is known to do no useful work.
#[derive(Serialize)]
struct Idle<'a> {
    node: &'a str,
    device: &'a str,
    model: String,
    active: Option<bool>,
    #[serde(flatten)]
    holder: &'a Holder<'a>,
}

pub async fn run(args: &Args) -> Result<()> {
    let (scope, namespace) = (&args.scope, args.scope.namespace());
    let client = scope.nodes.cluster.connect().await?;
    let fleet = scope.read(&client, None, true).await?.visible()?;
    let devices = fleet.devices(None);
    let mut usage = Usage {
        by: args.by,
        groups: Vec::new(),
        total: if fleet.objects.has_inventory() { Tally::OF_DEVICES } else { Tally::default() },
        useful_when: thresholds(&fleet),
        waiting: demand::waiting(&fleet, namespace),
        idle: idle(&devices, namespace),
        missing: fleet.missing.clone(),
    };
    devices.iter().for_each(|device| usage.total.add(device, namespace));
    let names = match args.by {
        By::Class => usage.classes(&fleet, &devices, scope.nodes.output.output != Format::Table)?,
        By::Model => devices.iter().map(|own| vec![model(own)]).collect(),
        By::Node => devices.iter().map(|own| vec![own.node.into()]).collect(),
        By::Namespace => devices.iter().map(|own| namespaces(own, namespace)).collect(),
    };
    usage.group(&devices, names, namespace);
    scope.nodes.output.print(&usage, |wide| render::text(&usage, wide))?;
    tell(&usage.missing);
    Ok(())
}

impl<'a> Usage<'a> {
    /// The classes that only narrow another, or stand for an extended resource, are many.
    fn classes(
        &mut self,
        fleet: &Fleet,
        devices: &[Device],
        all: bool,
    ) -> Result<Vec<Vec<String>>> {
        let asked: BTreeSet<_> = self.waiting.iter().map(|own| own.class).collect();
        let is_shown = |class: &&Class| {
            let name = class.metadata.name.as_str();
            let is_narrow = Variant::parse(name).is_some_and(|own| own.1 != Variant::Whole);
            all || asked.contains(name) || !is_narrow && class.spec.extended_resource_name.is_none()
        };
        let shown: Vec<_> = fleet.objects.classes.items().iter().filter(is_shown).collect();
        let (classes, unknown) = classes::of(devices, &shown)?;
        if !unknown.is_empty() {
            let names = words::some(unknown, true);
            self.missing.push(format!(
                "the selectors of {names} cannot be evaluated here, so devices of theirs may be \
                 missing"
            ));
        }
        let names = |own: Vec<&str>| match own.as_slice() {
            [] => vec![NO_CLASS.into()],
            _ => own.into_iter().map(String::from).collect(),
        };
        Ok(classes.into_iter().map(names).collect())
    }

    fn group(&mut self, devices: &[Device], names: Vec<Vec<String>>, namespace: Option<&str>) {
        let is_sized = self.by != By::Namespace && self.total.installed.is_some();
        let none = if is_sized { Tally::OF_DEVICES } else { Tally::default() };
        let asked = self.waiting.iter().filter_map(|own| match self.by {
            By::Class => Some((own.class.to_owned(), none)),
            By::Namespace => Some((own.namespace.to_owned(), none)),
            By::Model | By::Node => None,
        });
        let mut groups: BTreeMap<_, _> = asked.collect();
        for (device, names) in devices.iter().zip(names) {
            for name in names {
                let own = (self.by == By::Namespace).then(|| name.clone());
                groups.entry(name).or_insert(none).add(device, own.as_deref().or(namespace));
            }
        }
        self.groups = groups.into_iter().map(|(name, tally)| Group { name, tally }).collect();
    }
}

fn model(device: &Device) -> String {
    let other =
        [device.resource, device.family, device.driver].into_iter().find(|it| !it.is_empty());
    let name =
        other.filter(|_| device.model.is_empty()).map_or_else(|| device.model_text(), Into::into);
    if device.theirs == Some(true) { name + " (theirs)" } else { name }
}

fn holders<'a>(
    device: &'a Device,
    namespace: Option<&str>,
) -> impl Iterator<Item = &'a Holder<'a>> {
    let holders =
        device.holders.iter().filter(|own| !own.admin_access && !own.namespace.is_empty());
    holders.filter(move |own| namespace.is_none_or(|name| own.namespace == name))
}

fn namespaces(device: &Device, only: Option<&str>) -> Vec<String> {
    let mut names: Vec<_> = holders(device, only).map(|own| own.namespace.to_owned()).collect();
    names.dedup();
    names
}

fn idle<'a>(devices: &'a [Device], namespace: Option<&str>) -> Vec<Idle<'a>> {
    let mut idle = Vec::new();
    for device in devices {
        let active = device.activity.active;
        if device.activity.useful.or(active) == Some(false) {
            let (node, name) = (device.node, device.name);
            let holders = holders(device, namespace).filter(|own| own.prepared != Some(false));
            let own =
                |holder| Idle { node, device: name, model: device.model_text(), active, holder };
            idle.extend(holders.map(own));
        }
    }
    idle
}

fn thresholds(fleet: &Fleet) -> Vec<UsefulWhen> {
    let stated = fleet.objects.reports.items().iter().filter_map(|own| own.status.useful_when);
    let distinct = stated.map(|own| ((own.utilization.to_bits(), own.for_seconds), own));
    BTreeMap::from_iter(distinct).into_values().collect()
}
