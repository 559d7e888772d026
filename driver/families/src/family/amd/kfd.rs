//! The compute driver's topology: one node for each CPU, GPU or GPU partition.

use std::path::Path;

use polydra_model::host::{entry_names, fact, field, read_fact};
use polydra_model::pci::Address;
use polydra_model::{Host, Problem};

use crate::common::sensors::count;

/// It has a directory for each process that has `/dev/kfd` open.
pub const PROCESSES: &str = "/sys/class/kfd/kfd/proc";
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const CAPABILITY_MEMORY_ECC: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Topology {
    pub gpus: Vec<Node>,
    /// Whether every node was read, so that a GPU which is not among them has no node.
    pub complete: bool,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The number of its directory.
    pub number: Option<u64>,
    /// The number by which the files under KFD's `proc` name this node.
    pub gpu_id: Option<u64>,
    /// For a partition, `function` has the partition's index mixed in.
    pub location: Address,
    pub device_id: Option<u16>,
    pub render_minor: Option<u64>,
    pub architecture: Option<String>,
    pub unique_id: Option<u64>,
    pub hive_id: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub dies: Option<u64>,
    pub simds: u64,
    pub compute_units: Option<u64>,
    pub ecc: bool,
    pub has_cpu_cores: bool,
}

impl Node {
    pub fn render_node(&self) -> Option<String> {
        self.render_minor.map(|minor| format!("renderD{minor}"))
    }
}

pub fn read(host: &Host) -> Topology {
    let nodes = host.path(NODES);
    let names = entry_names(&nodes);
    let mut topology = Topology::default();
    for name in &names {
        match read_node(&nodes.join(name)) {
            Ok(gpu) => topology.gpus.extend(gpu),
            Err(cause) => topology.problems.push(Problem::of_family(format!(
                "cannot read {NODES}/{name}/properties: {cause}"
            ))),
        }
    }
    topology.complete = !names.is_empty() && topology.problems.is_empty();
    topology
}

/// Reads one node. Returns `None` if it is a CPU.
fn read_node(dir: &Path) -> Result<Option<Node>, String> {
    // EPERM means that our device cgroup lacks this GPU's render node, not that there is no GPU.
    let properties =
        read_fact(&dir.join("properties")).map_err(|error| error.to_string())?.unwrap_or_default();
    let number = |key| number(&properties, key);
    let nonzero = |key| number(key).filter(|value| *value != 0);
    let simds = number("simd_count").ok_or("it has no simd_count")?;
    if simds == 0 {
        return Ok(None);
    }
    let [slot, bus, ..] = number("location_id").ok_or("it has no location_id")?.to_le_bytes();
    let domain =
        number("domain").unwrap_or(0).try_into().map_err(|_| "its domain is out of range")?;
    Ok(Some(Node {
        number: dir.file_name().and_then(|name| name.to_str()?.parse().ok()),
        gpu_id: count(&dir.join("gpu_id")),
        location: Address { domain, bus, device: slot >> 3, function: slot & 7 },
        device_id: nonzero("device_id").and_then(|id| id.try_into().ok()),
        render_minor: nonzero("drm_render_minor"),
        architecture: nonzero("gfx_target_version").map(architecture),
        unique_id: nonzero("unique_id"),
        hive_id: nonzero("hive_id"),
        memory_bytes: memory_bytes(&dir.join("mem_banks")),
        dies: nonzero("num_xcc"),
        simds,
        compute_units: number("simd_per_cu").and_then(|each| simds.checked_div(each)),
        ecc: number("capability").is_some_and(|bits| bits & CAPABILITY_MEMORY_ECC != 0),
        has_cpu_cores: nonzero("cpu_cores_count").is_some(),
    }))
}

fn number(properties: &str, key: &str) -> Option<u64> {
    field(properties, key, ' ')?.parse().ok()
}

/// The total size of the memory banks, or `None` unless every bank can be read.
fn memory_bytes(banks: &Path) -> Option<u64> {
    let size =
        |bank: &String| number(&fact(&banks.join(bank).join("properties"))?, "size_in_bytes");
    let total = entry_names(banks).iter().try_fold(0u64, |sum, bank| sum.checked_add(size(bank)?));
    total.filter(|total| *total != 0)
}

fn architecture(version: u64) -> String {
    format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_target_version_is_decimal_and_its_name_is_partly_hex() {
        assert_eq!(
            [90010, 90402, 110003].map(super::architecture),
            ["gfx90a", "gfx942", "gfx1103"]
        );
    }
}
