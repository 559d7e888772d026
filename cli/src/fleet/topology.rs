//! `polydra topology`: where one node's devices and NICs sit, and which are free.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;

use anyhow::{Result, ensure};
use polydra_api::node_status::Nic;
use polydra_kubernetes::objects::{NUMA_NODE, PCIE_ROOT};
use serde::Serialize;

use super::device::{Device, DeviceCount};
use super::format::{UNKNOWN, counted, number};
use super::kinds::AcceleratorKinds;
use super::read::Query;
use super::scope::node_name;
use super::view::Fleet;
use crate::terminal::{self, Cell, Tone, safe, table};
use crate::{cluster, flags};

const LEGEND: &str = "○ free  ◐ partly free  ● held  × not allocatable  ? unknown  ⇄ NIC";

#[derive(clap::Args)]
pub struct Args {
    /// The node to draw
    #[arg(value_parser = node_name)]
    node: String,

    #[command(flatten)]
    namespace: flags::Namespace,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Topology<'a> {
    node: &'a str,
    roots: Vec<Root<'a>>,
    islands: Vec<Island<'a>>,
    missing: Vec<String>,
}

/// What sits under one PCIe root.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Root<'a> {
    numa_node: Option<u64>,
    pcie_root: Option<&'a str>,
    devices: Vec<&'a Device<'a>>,
    nics: Vec<&'a Nic>,
}

/// Devices that a fast link joins.
#[derive(Serialize)]
struct Island<'a> {
    name: &'a str,
    interconnect: &'a str,
    fabric: &'a str,
    devices: Vec<&'a str>,
    /// `None` if the user cannot see every holder.
    free: Option<DeviceCount>,
}

/// The lines of a tree that lead to one item of a list.
struct Branch {
    /// What stands before the item.
    item: &'static str,
    /// What stands before each line under the item.
    indent: &'static str,
}

pub async fn run(args: &Args) -> Result<()> {
    let (client, node) = (args.cluster.connect().await?, args.node.as_str());
    let query = Query { node: Some(node), ..Query::new(args.namespace.or_default(&client)) };
    let fleet = Fleet::read(&client, query, AcceleratorKinds::new(&[])).await?;
    let fleet = ManuallyDrop::new(fleet);
    fleet.ensure_visible()?;
    let (devices, mut missing) = (fleet.devices(), fleet.missing.clone());
    ensure!(
        !devices.is_empty() || fleet.objects.nodes.is_read(),
        "you see no device on a node {node}; {}",
        missing.join("; ")
    );
    let report = fleet.objects.report_of(node);
    if report.is_none() {
        missing.push(format!("without the report of an agent on {node}, its NICs are missing"));
    }
    let knows_free =
        fleet.objects.has_inventory() && !devices.iter().any(|device| device.holders_hidden);
    let nics = report.map_or(&[][..], |report| &report.nics);
    let (roots, islands) = (roots(&devices, nics), islands(&devices, knows_free));
    let topology = Topology { node, roots, islands, missing };
    args.output.print(&topology, |wide| topology.text(&devices, knows_free, wide))?;
    terminal::note(&topology.missing);
    Ok(())
}

/// Sorted by NUMA node and then by PCIe root, with what is unknown last.
fn roots<'a>(devices: &'a [Device], nics: &'a [Nic]) -> Vec<Root<'a>> {
    let mut by_place = BTreeMap::<_, Root>::new();
    for device in devices {
        let pcie_root = Some(device.attributes.text(PCIE_ROOT)).filter(|root| !root.is_empty());
        let place = (device.attributes.number(NUMA_NODE), pcie_root);
        by_place.entry(place).or_default().devices.push(device);
    }
    for nic in nics {
        let place = (nic.numa_node.map(u64::from), nic.pcie_root.as_deref());
        by_place.entry(place).or_default().nics.push(nic);
    }
    let mut roots: Vec<_> = (by_place.into_iter())
        .map(|((numa_node, pcie_root), root)| Root { numa_node, pcie_root, ..root })
        .collect();
    roots.sort_by_key(|root| (root.numa_node.unwrap_or(u64::MAX), root.pcie_root.is_none()));
    roots
}

fn islands<'a>(devices: &'a [Device], knows_free: bool) -> Vec<Island<'a>> {
    let mut islands = BTreeMap::new();
    for device in devices {
        let name = device.attributes.text("island");
        if name.is_empty() {
            continue;
        }
        let island = islands.entry(name).or_insert_with(|| Island {
            name,
            interconnect: device.attributes.text("interconnect"),
            fabric: device.attributes.text("fabric"),
            devices: Vec::new(),
            free: knows_free.then_some(DeviceCount(0.0)),
        });
        island.devices.push(device.name);
        if let Some(DeviceCount(free)) = &mut island.free {
            *free += device.free();
        }
    }
    islands.into_values().collect()
}

impl Branch {
    fn to(index: usize, length: usize) -> Self {
        if index + 1 == length {
            Self { item: "└─ ", indent: "   " }
        } else {
            Self { item: "├─ ", indent: "│  " }
        }
    }
}

impl Topology<'_> {
    fn text(&self, devices: &[Device], knows_free: bool, wide: bool) -> String {
        let installed = devices.iter().fold(0.0, |sum, device| sum + device.count);
        let free = devices.iter().fold(0.0, |sum, device| sum + device.free());
        let free = if knows_free { number(free) } else { UNKNOWN.into() };
        let title =
            format!("{}: {}, free: {free}", self.node, counted(number(installed), "device"));
        let mut text = format!("{}\n", safe(&title));
        if !self.roots.is_empty() {
            let tree = table(&["PLACE", "MODEL", "ISLAND", "HOLDER"], self.tree(wide));
            text += &format!("{tree}\n{LEGEND}\n");
        }
        for (ordinal, island) in (1..).zip(&self.islands) {
            let free = island.free.map_or(UNKNOWN.into(), |DeviceCount(free)| number(free));
            let fabric = match island.fabric {
                "" => String::new(),
                fabric => format!(" in the fabric {fabric}"),
            };
            let (size, link) = (counted(island.devices.len(), "device"), island.interconnect);
            let line = format!("Island {ordinal}: {size} on {link}{fabric}, free: {free}");
            text += &format!("{}\n", safe(&line));
        }
        text
    }

    fn tree(&self, wide: bool) -> Vec<Vec<Cell>> {
        let numa_nodes = self.roots.chunk_by(|left, right| left.numa_node == right.numa_node);
        let numa_nodes = Vec::from_iter(numa_nodes);
        let mut rows = Vec::new();
        for (index, roots) in numa_nodes.iter().enumerate() {
            let outer = Branch::to(index, numa_nodes.len());
            let numa_node = roots.first().and_then(|root| root.numa_node);
            let numa_node = numa_node.map_or(UNKNOWN.into(), |id| id.to_string());
            rows.push(vec![format!("{}NUMA {numa_node}", outer.item).into()]);
            for (index, root) in roots.iter().enumerate() {
                let inner = Branch::to(index, roots.len());
                let name = root.pcie_root.unwrap_or("PCIe root unknown");
                rows.push(vec![format!("{}{}{name}", outer.indent, inner.item).into()]);
                rows.extend(self.leaves(root, &[outer.indent, inner.indent].concat(), wide));
            }
        }
        rows
    }

    /// The rows of the devices and NICs under one root.
    fn leaves(&self, root: &Root, indent: &str, wide: bool) -> Vec<Vec<Cell>> {
        let length = root.devices.len() + root.nics.len();
        let prefix = |index| format!("{indent}{}", Branch::to(index, length).item);
        let devices = root.devices.iter().enumerate().map(|(index, device)| {
            let (sign, state) = match device.free() {
                free if free == device.count => ('○', None),
                free if free > 0.0 => ('◐', None),
                _ if device.held(None) > 0.0 => ('●', None),
                _ if device.is_unhealthy() => ('×', Some(device.health_cell())),
                _ if device.allocatable == 0.0 => ('×', device.excluded.then(|| "excluded".into())),
                _ => ('?', None),
            };
            let name = device.attributes.text("island");
            let island = self.islands.iter().position(|island| island.name == name);
            vec![
                format!("{}{sign} {}", prefix(index), device.name_text()).into(),
                device.model_text().into(),
                island.map(|index| (index + 1).to_string()).unwrap_or_default().into(),
                state.unwrap_or_else(|| device.holders_cell(wide)),
            ]
        });
        let nics = root.nics.iter().zip(root.devices.len()..).map(|(nic, index)| {
            let kind = Tone::Faint.cell(if nic.rdma { "RDMA NIC" } else { "NIC" });
            vec![format!("{}⇄ {} {}", prefix(index), nic.address, nic.name).trim_end().into(), kind]
        });
        devices.chain(nics).collect()
    }
}
