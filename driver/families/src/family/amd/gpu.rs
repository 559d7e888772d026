//! Physical GPUs: PCI functions joined with their KFD nodes.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::pci::{self, Address, Function};
use polydra_model::{Device, Host, Memory};

use super::driver::{KERNEL_DRIVER, render_node};
use super::kfd;

#[derive(Default)]
pub struct Gpu<'a> {
    pub function: Option<Function>,
    /// One node for a whole GPU, or else one for each partition, in their order.
    pub nodes: Vec<&'a kfd::Node>,
    /// Whether it is split only while claims hold its parts. Its labels and its resource are then
    /// those of the whole GPU, so that they do not change with each claim.
    pub rests_whole: bool,
}

pub fn join<'a>(
    host: &Host,
    functions: &[Function],
    topology: &'a kfd::Topology,
) -> BTreeMap<Address, Gpu<'a>> {
    let bound =
        functions.iter().filter(|function| function.driver.as_deref() == Some(KERNEL_DRIVER));
    let mut gpus: BTreeMap<_, _> = bound
        .clone()
        .map(|function| {
            (function.address, Gpu { function: Some(function.clone()), ..Gpu::default() })
        })
        .collect();
    let owners: BTreeMap<_, _> = bound
        .filter_map(|function| Some((render_node(function).ok()?, function.address)))
        .collect();
    for node in &topology.gpus {
        // Clearing the function bits finds a partition's parent, but is wrong for a virtual
        // function, so the exact matches come first.
        let owner = node.render_node().and_then(|render| owners.get(&render).copied());
        let exact = Some(node.location).filter(|location| gpus.contains_key(location));
        let address = owner.or(exact).unwrap_or(Address { function: 0, ..node.location });
        if gpus.contains_key(&address) || !pci::has_bus(host) {
            gpus.entry(address).or_default().nodes.push(node);
        }
    }
    gpus.values_mut().for_each(|gpu| gpu.nodes.sort_by_key(|node| node.location));
    gpus
}

impl<'a> Gpu<'a> {
    /// The compute-partition mode in lower case, or `None` for a whole GPU. Where sysfs does not
    /// state the mode, it follows from the KFD nodes.
    pub fn partition_mode(&self) -> Option<&'static str> {
        self.function.as_ref().and_then(stated_mode).or_else(|| match self.nodes[..] {
            [] | [_] => None,
            [first, ..] if first.dies == Some(1) => Some("cpx"),
            [_, _] => Some("dpx"),
            [_, _, _] => Some("tpx"),
            [_, _, _, _] => Some("qpx"),
            _ => Some("cpx"),
        })
    }

    /// The compute and memory modes, as in `spx_nps1`. It is `None` for a GPU that cannot be
    /// partitioned.
    pub fn stated_modes(&self) -> Option<String> {
        let mode = |kind| mode_in(self.function.as_ref()?, &format!("current_{kind}_partition"));
        let compute = if self.rests_whole { "spx".into() } else { mode("compute")? };
        Some(format!("{compute}_{}", mode("memory")?))
    }

    /// The sum of one figure over its KFD nodes, if it has any and each gives that figure.
    pub fn total(&self, figure: fn(&kfd::Node) -> Option<u64>) -> Option<u64> {
        let sum = self.nodes.iter().try_fold(0_u64, |sum, node| sum.checked_add(figure(node)?));
        sum.filter(|_| !self.nodes.is_empty())
    }

    pub fn dies(&self) -> Option<u64> {
        self.total(|node| node.dies)
    }

    /// The KFD nodes that it has while no claim holds a part on demand.
    pub fn nodes_at_rest(&self) -> Vec<kfd::Node> {
        match self.nodes.first() {
            Some(first) if self.rests_whole => vec![kfd::Node {
                memory_bytes: self.total(|node| node.memory_bytes),
                simds: self.total(|node| Some(node.simds)).unwrap_or(first.simds),
                compute_units: self.total(|node| node.compute_units),
                ..(*first).clone()
            }],
            _ => self.nodes.iter().copied().cloned().collect(),
        }
    }

    /// The partitions that exist, which can be fewer than the mode implies.
    pub fn partitions(&self, whole: &Device, mode: &str) -> Vec<(Device, &'a kfd::Node)> {
        let memory_mode = self.function.as_ref().and_then(memory_mode);
        let part = |node: &&'a kfd::Node| {
            let device = part(whole, mode, node.location.function.into(), memory_mode.as_deref());
            (Device { memory: Memory::on_board(node.memory_bytes, None), ..device }, *node)
        };
        let mut parts: Vec<_> = self.nodes.iter().map(part).collect();
        parts.dedup_by(|(a, _), (b, _)| a.name == b.name);
        parts
    }
}

/// One partition of a GPU in these modes, of unknown size.
pub fn part(whole: &Device, mode: &str, index: u64, memory_mode: Option<&str>) -> Device {
    let mut device = whole.part(mode, &index.to_string());
    device.partition.extend(memory_mode.map(|memory| format!("-{memory}")));
    device
}

/// The memory mode in lower case, such as `nps1`.
pub fn memory_mode(function: &Function) -> Option<String> {
    mode_in(function, "current_memory_partition").filter(|mode| mode.starts_with("nps"))
}

/// The compute-partition mode that sysfs gives, unless the GPU is whole.
pub fn stated_mode(function: &Function) -> Option<&'static str> {
    let stated = mode_in(function, "current_compute_partition")?;
    ["dpx", "tpx", "qpx", "cpx"].into_iter().find(|mode| stated == *mode)
}

fn mode_in(function: &Function, file: &str) -> Option<String> {
    Some(fact(&function.dir.join(file))?.to_ascii_lowercase())
}
