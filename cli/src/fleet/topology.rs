//! `polydra topology`: where one node's devices and NICs sit, and which are free.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use polydra_api::node_status::Nic;
use serde::Serialize;

use super::device::{Amount, Device};
use super::words::{UNKNOWN, counted, number};
use super::{Nodes, Scope, node_name, tell};
use crate::terminal::{Cell, Tone, safe, table};
use crate::wire::attributes::{NUMA_NODE, PCIE_ROOT};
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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Root<'a> {
    numa_node: Option<u64>,
    pcie_root: Option<&'a str>,
    devices: Vec<&'a Device<'a>>,
    nics: Vec<&'a Nic>,
}

#[derive(Default, Serialize)]
struct Island<'a> {
    name: &'a str,
    interconnect: &'a str,
    fabric: &'a str,
    devices: Vec<&'a str>,
    free: Option<Amount>,
}

pub async fn run(args: Args) -> Result<()> {
    let Args { node, namespace, output, cluster } = args;
    let client = cluster.connect().await?;
    let scope = Scope {
        namespace: Some(namespace.or_default(&client).into()),
        all_namespaces: true,
        nodes: Nodes { selector: None, also: Vec::new(), output, cluster },
    };
    let fleet = scope.read(&client, Some(&node), false).await?.visible()?;
    let (devices, mut missing) = (fleet.devices(Some(&node)), fleet.missing.clone());
    ensure!(
        !devices.is_empty() || fleet.objects.nodes.is_read(),
        "you see no device on a node {node}; {}",
        missing.join("; ")
    );
    let report = fleet.objects.reports.items().first();
    if report.is_none() {
        missing.push(format!("without the report of an agent on {node}, its NICs are missing"));
    }
    let is_hidden = !fleet.objects.has_inventory() || devices.iter().any(|own| own.holders_hidden);
    let nics = report.map_or(&[][..], |own| &own.status.nics);
    let topology = Topology {
        node: &node,
        roots: roots(&devices, nics),
        islands: islands(&devices, is_hidden),
        missing,
    };
    scope.nodes.output.print(&topology, |wide| topology.text(&devices, is_hidden, wide))?;
    tell(&topology.missing);
    Ok(())
}

/// With what is unknown last.
fn roots<'a>(devices: &'a [Device], nics: &'a [Nic]) -> Vec<Root<'a>> {
    let mut roots = BTreeMap::<_, Root>::new();
    let key =
        |numa: Option<u64>, root: Option<&'a str>| (numa.is_none(), numa, root.is_none(), root);
    for device in devices {
        let root = Some(device.attributes.text(PCIE_ROOT)).filter(|root| !root.is_empty());
        roots
            .entry(key(device.attributes.number(NUMA_NODE), root))
            .or_default()
            .devices
            .push(device);
    }
    for nic in nics {
        roots
            .entry(key(nic.numa_node.map(u64::from), nic.pcie_root.as_deref()))
            .or_default()
            .nics
            .push(nic);
    }
    roots
        .into_iter()
        .map(|((_, numa_node, _, pcie_root), own)| Root { numa_node, pcie_root, ..own })
        .collect()
}

fn islands<'a>(devices: &'a [Device], is_hidden: bool) -> Vec<Island<'a>> {
    let mut islands = BTreeMap::<_, Island>::new();
    for device in devices {
        let [name, interconnect, fabric] =
            ["island", "interconnect", "fabric"].map(|it| device.attributes.text(it));
        if !name.is_empty() {
            let own = islands.entry(name).or_insert(Island {
                name,
                interconnect,
                fabric,
                ..Island::default()
            });
            own.devices.push(device.name);
            own.free =
                (!is_hidden).then(|| Amount(own.free.map_or(0.0, |sum| sum.0) + device.free()));
        }
    }
    islands.into_values().collect()
}

/// The lines that lead to an item of a list, and to what is under it.
fn branches(at: usize, of: usize) -> (&'static str, &'static str) {
    if at + 1 == of { ("└─ ", "   ") } else { ("├─ ", "│  ") }
}

impl Topology<'_> {
    fn text(&self, devices: &[Device], is_hidden: bool, wide: bool) -> String {
        let sum = |of: &dyn Fn(&Device) -> f64| {
            number(devices.iter().fold(0.0, |sum, own| sum + of(own)))
        };
        let free = if is_hidden { UNKNOWN.into() } else { sum(&|own| own.free()) };
        let title =
            format!("{}: {}, free: {free}", self.node, counted(sum(&|own| own.count), "device"));
        let numa_nodes: Vec<_> = self.roots.chunk_by(|a, b| a.numa_node == b.numa_node).collect();
        let mut rows = Vec::new();
        for (at, roots) in numa_nodes.iter().enumerate() {
            let (branch, outer) = branches(at, numa_nodes.len());
            let numa = roots.first().and_then(|root| root.numa_node);
            rows.push(vec![
                format!("{branch}NUMA {}", numa.map_or(UNKNOWN.into(), |it| it.to_string())).into(),
            ]);
            for (at, root) in roots.iter().enumerate() {
                let (branch, inner) = branches(at, roots.len());
                let name = root.pcie_root.unwrap_or("PCIe root unknown");
                rows.push(vec![format!("{outer}{branch}{name}").into()]);
                rows.extend(self.leaves(root, &format!("{outer}{inner}"), wide));
            }
        }
        let mut text = format!("{}\n", safe(&title));
        if !rows.is_empty() {
            text +=
                &format!("{}\n{LEGEND}\n", table(&["PLACE", "MODEL", "ISLAND", "HOLDER"], rows));
        }
        for (at, own) in self.islands.iter().enumerate() {
            let free = own.free.map_or(UNKNOWN.into(), |free| number(free.0));
            let fabric = if own.fabric.is_empty() {
                String::new()
            } else {
                format!(" in the fabric {}", own.fabric)
            };
            let size = counted(own.devices.len(), "device");
            let line =
                format!("Island {}: {size} on {}{fabric}, free: {free}", at + 1, own.interconnect);
            text += &format!("{}\n", safe(&line));
        }
        text
    }

    fn leaves(&self, root: &Root, indent: &str, wide: bool) -> Vec<Vec<Cell>> {
        let lead = |at| format!("{indent}{}", branches(at, root.devices.len() + root.nics.len()).0);
        let devices = root.devices.iter().enumerate().map(|(at, device)| {
            let (sign, state) = match device.free() {
                free if free == device.count => ('○', None),
                free if free > 0.0 => ('◐', None),
                _ if device.held(None) > 0.0 => ('●', None),
                _ if device.health.is_unhealthy() => ('×', Some(device.health_cell())),
                _ if device.allocatable == 0.0 => ('×', device.excluded.then(|| "excluded".into())),
                _ => ('?', None),
            };
            let island =
                self.islands.iter().position(|own| own.name == device.attributes.text("island"));
            vec![
                format!("{}{sign} {}", lead(at), device.name_text()).into(),
                device.model_text().into(),
                island.map(|at| (at + 1).to_string()).unwrap_or_default().into(),
                state.unwrap_or_else(|| device.holders_cell(wide)),
            ]
        });
        let nics = root.nics.iter().zip(root.devices.len()..).map(|(nic, at)| {
            let kind = Tone::Faint.cell(if nic.rdma { "RDMA NIC" } else { "NIC" });
            vec![format!("{}⇄ {} {}", lead(at), nic.address, nic.name).trim_end().into(), kind]
        });
        devices.chain(nics).collect()
    }
}
