//! The commands that show a fleet, and the one view of it that they share.
//!
//! ```text
//! Nodes, AcceleratorNodes, slices ─► assemble ─► Device ─► devices, usage, top, topology
//!                    claims, pods ─► holders ──────┘
//! ```
//!
//! Every step is linear in the size of the fleet. What the user may not read is unknown, not empty.

mod agents;
mod assemble;
mod device;
pub mod devices;
pub mod doctor;
mod dra;
mod holders;
mod objects;
mod plugins;
mod published;
mod read;
pub mod top;
pub mod topology;
pub mod usage;
mod words;

use std::collections::BTreeSet;
use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use kube::Client;
use polydra_families::{Families, capacity};
use polydra_model::DRIVER;

use crate::terminal::note as tell;
use crate::{cluster, flags};
use device::Device;
use read::{Objects, Query};

/// Which part of the fleet a command shows.
#[derive(clap::Args)]
#[group(id = "scope")]
pub struct Scope {
    /// Only what this namespace holds [default: all that you may see]
    #[arg(short, long, env = "POLYDRA_NAMESPACE", value_name = "NAME", value_parser = crate::catalog::label)]
    namespace: Option<String>,

    /// Every namespace, even if one is named
    #[arg(short = 'A', long, env = "POLYDRA_ALL_NAMESPACES")]
    all_namespaces: bool,

    #[command(flatten)]
    nodes: Nodes,
}

#[derive(clap::Args)]
#[group(id = "nodes")]
pub struct Nodes {
    /// Only the nodes that match this label selector
    #[arg(short = 'l', long, env = "POLYDRA_SELECTOR")]
    selector: Option<String>,

    /// Count this DRA driver's devices, or this extended resource, as accelerators too
    #[arg(long, env = "POLYDRA_ALSO", value_name = "NAME", value_delimiter = ',')]
    also: Vec<String>,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

/// Which drivers and resources are accelerators, and of what family.
struct Kinds {
    families: Families,
    also: Vec<String>,
}

impl Kinds {
    fn new(also: &[String]) -> Self {
        Self { families: Families::new(&Default::default()), also: also.into() }
    }

    fn has_driver(&self, name: &str) -> Option<bool> {
        if name == DRIVER || self.also.iter().any(|own| own == name) {
            return Some(true);
        }
        capacity::serves_accelerators(name)
    }

    fn has_resource(&self, name: &str) -> bool {
        self.also.iter().any(|own| own == name) || capacity::counts_accelerators(name)
    }

    fn family_of(&self, driver: &str, device: &str) -> &'static str {
        let ours = self.families.of_device(device).filter(|_| driver == DRIVER);
        ours.map(|own| own.name())
            .or_else(|| self.families.of_dra_driver(driver))
            .unwrap_or_default()
    }
}

struct Fleet {
    /// Freeing it piece by piece would only delay the exit.
    objects: ManuallyDrop<Objects>,
    kinds: Kinds,
    /// Whether only some Nodes were listed.
    is_narrowed: bool,
    /// What the answer lacks, and why.
    missing: Vec<String>,
}

impl Scope {
    fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.all_namespaces)
    }

    fn shows(&self, device: &Device) -> bool {
        self.namespace().is_none_or(|name| device.holders.iter().any(|own| own.namespace == name))
    }

    async fn read(&self, client: &Client, node: Option<&str>, demand: bool) -> Result<Fleet> {
        let (kinds, selector) = (Kinds::new(&self.nodes.also), self.nodes.selector.as_deref());
        let home = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let query = Query { node, selector, home, demand, kinds: &kinds };
        let objects = Objects::read(client, query).await?;
        let missing = missing(&objects, &kinds, home);
        let objects = ManuallyDrop::new(objects);
        Ok(Fleet { objects, kinds, is_narrowed: node.or(selector).is_some(), missing })
    }
}

impl Fleet {
    /// A failure, since an empty answer would pass for an empty fleet.
    fn visible(self) -> Result<Self> {
        let advice = "name your namespace with -n, or ask for the role polydra-viewer";
        ensure!(!self.objects.is_blind(), "you may list nothing that tells of devices; {advice}");
        Ok(self)
    }

    fn devices(&self, node: Option<&str>) -> Vec<Device<'_>> {
        let mut devices = assemble::devices(&self.objects, &self.kinds, self.is_narrowed);
        devices.retain(|device| node.is_none_or(|node| device.node == node));
        devices
    }
}

fn missing(objects: &Objects, kinds: &Kinds, home: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let forbidden = objects.forbidden(home);
    if !forbidden.is_empty() {
        let lost = match (objects.reports.is_read(), objects.slices.is_read()) {
            (true, _) => "some holders, waiting pods or other vendors' devices may be",
            (false, true) => {
                "other namespaces' holders, activity, and devices that DRA does not offer are"
            }
            (false, false) => "activity, and devices that you do not hold, may be",
        };
        lines.push(format!("you may not list {}, so {lost} missing", forbidden.join(", ")));
    }
    if matches!(objects.reports, cluster::Access::Missing) {
        lines.push(
            "the cluster has no AcceleratorNodes, so activity and what no API offers are missing"
                .into(),
        );
    }
    let drivers: BTreeSet<_> = objects.slices.items().iter().map(|own| &own.spec.driver).collect();
    for driver in drivers.into_iter().filter(|name| kinds.has_driver(name).is_none()) {
        lines.push(format!(
            "the DRA driver {driver} is left out; if it serves accelerators, give --also {driver}"
        ));
    }
    lines
}

/// A node's name becomes part of a field selector.
fn node_name(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("node/").unwrap_or(text);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name = (1..=253).contains(&name.len()) && name.chars().all(is_allowed);
    is_name
        .then(|| name.into())
        .ok_or_else(|| "a node's name has lower-case letters, digits, hyphens and dots".into())
}
