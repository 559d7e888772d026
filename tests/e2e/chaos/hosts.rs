//! The two nodes: their GPUs, who serves them in each round, and the way into them.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use polydra_e2e::{state_dir, try_cluster};
use polydra_sim::nvidia::Gpu;
use polydra_sim::{Tree, amd, intel, neuron, pci, sysfs};

use crate::clearing::Clearable;

pub const AGENT_DIR: &str = "/var/lib/kubelet/plugins/polydra.dev";
pub const CDI_DIR: &str = "/run/cdi";
/// Where a node with shared GPUs shows its agent the real cgroup v2 hierarchy.
pub const CGROUPS: &str = "/var/lib/polydra-sim/sys/fs/cgroup";
/// How many shares a shared GPU has, as values.yaml says.
pub const SHARES: usize = 3;
/// How many virtual functions the Intel GPU has, as values.yaml says.
pub const FUNCTIONS: u8 = 2;
const SPLIT_AMD_BUS: u8 = 0xc7;
const INTEL_BUS: u8 = 0xe3;
/// The DRM nodes that an AMD GPU reserves, one for each partition that it can have.
const NODES_PER_AMD_GPU: u32 = 8;
const FIRST_RENDER_MINOR: u32 = 128;
/// The simulator notes this when the second of the Neuron chip's two HBMs has been overwritten.
const LAST_STEP_OF_SCRUB: &str = "neuron0-scrub-wait 1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Dra,
    Plugin,
    Vendor,
}

/// How a GPU is used. values.yaml has a rule for each but `Whole`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Whole,
    Shared,
    Split,
    /// Shared under MPS, and only through DRA, since a container can have no other GPU beside it.
    Mps,
}

/// How a node's AMD GPU with parts on demand and its Intel GPU are split at one moment.
#[derive(Debug, PartialEq, Eq)]
pub struct Splits {
    pub amd_mode: String,
    pub functions: u8,
}

pub struct Host {
    pub name: &'static str,
    /// The use of each NVIDIA GPU, by minor number.
    pub gpus: &'static [Use],
    /// The buses of its AMD GPUs that stay whole. A node that has any also has an AMD GPU with
    /// parts on demand, an Intel GPU with a layout, and a Neuron chip with cores on demand.
    pub amd_buses: &'static [u8],
    /// Who serves the node after each round, over and over.
    itinerary: [Server; 8],
}

/// Between them, the two nodes make each of the six moves from one server to another.
pub static HOSTS: [Host; 2] = {
    use Server::{Dra, Plugin, Vendor};
    [
        Host {
            name: "node1",
            gpus: &[Use::Whole, Use::Shared, Use::Split, Use::Mps],
            amd_buses: &[0x85, 0xa7],
            itinerary: [Dra, Dra, Dra, Plugin, Plugin, Dra, Dra, Dra],
        },
        Host {
            name: "node2",
            gpus: &[Use::Whole; 3],
            amd_buses: &[],
            itinerary: [Plugin, Plugin, Vendor, Dra, Dra, Vendor, Plugin, Dra],
        },
    ]
};

impl Host {
    #[allow(clippy::indexing_slicing, reason = "it is a remainder")]
    pub fn server_after(&self, round: u32) -> Server {
        self.itinerary[round as usize % self.itinerary.len()]
    }

    pub fn hardware(&self) -> Vec<Gpu> {
        let gpu = |(usage, minor): (&Use, u8)| {
            let (bus, minor) = (0x10 * (minor + 1), minor.into());
            match usage {
                Use::Whole => Gpu::a100(bus, minor, None),
                Use::Shared => Gpu::l4(bus, minor),
                Use::Split => Gpu::h100(bus, minor),
                Use::Mps => {
                    Gpu { device_id: 0x26b9, product: "NVIDIA L40S", ..Gpu::l4(bus, minor) }
                }
            }
        };
        self.gpus.iter().zip(0..).map(gpu).collect()
    }

    /// The first NVIDIA GPU with this use.
    pub fn gpu(&self, usage: Use) -> Option<Gpu> {
        self.hardware().into_iter().nth(self.gpus.iter().position(|gpu| *gpu == usage)?)
    }

    pub fn amd_hardware(&self) -> Vec<amd::Gpu> {
        let split = self.has_other_vendors().then(|| amd::Gpu::mi325x(SPLIT_AMD_BUS));
        self.amd_buses.iter().copied().map(amd::Gpu::mi300x).chain(split).collect()
    }

    pub fn has_other_vendors(&self) -> bool {
        !self.amd_buses.is_empty()
    }

    /// Adds the AMD and Intel GPUs and the Neuron chip, if the node has them.
    pub fn install_other_vendors(&self, tree: &Tree) -> Result<()> {
        if !self.has_other_vendors() {
            return Ok(());
        }
        amd::install_driver(tree, amd::NEW_DRIVER, &self.amd_hardware(), 0)?;
        self.amd_hardware().iter().try_for_each(|gpu| tree.write(shader_file(gpu.bus), ""))?;
        neuron::Instance { kind: "unlisted", chips: 1, ..neuron::INF2 }.install(tree)?;
        let (gpu, drm) = (intel::Gpu::b60(INTEL_BUS), self.part_minors().end - FIRST_RENDER_MINOR);
        gpu.add(tree, drm)?;
        gpu.allow_vfs(tree, drm + 1, FUNCTIONS)
    }

    /// Leaves the AMD and Intel GPUs whole, as a reboot does.
    pub fn reboot_other_vendors(&self) -> Result<()> {
        if !self.has_other_vendors() {
            return Ok(());
        }
        amd::reboot(&self.tree(), &self.amd_hardware(), 0)?;
        intel::Gpu::b60(INTEL_BUS).reboot(&self.tree())
    }

    /// How often the Neuron chip and each AMD GPU that stays whole have been cleared.
    pub fn clearings(&self) -> Result<BTreeMap<Clearable, usize>> {
        let nodes = (FIRST_RENDER_MINOR..).step_by(NODES_PER_AMD_GPU as usize);
        let mut counts = BTreeMap::new();
        for (node, bus) in nodes.zip(self.amd_buses) {
            let runs = fs::read_to_string(self.tree().path(shader_file(*bus)))?.lines().count();
            counts.insert(Clearable::RenderNode(node), runs);
        }
        if self.has_other_vendors() {
            let journal = sysfs::journal(&self.tree());
            let scrubs = journal.iter().filter(|line| *line == LAST_STEP_OF_SCRUB).count();
            counts.insert(Clearable::Chip, scrubs);
        }
        Ok(counts)
    }

    pub fn splits(&self) -> Result<Option<Splits>> {
        let read = || {
            let functions = intel::Gpu::b60(INTEL_BUS).vf_count(&self.tree())?;
            Ok(Splits { amd_mode: amd::mode(&self.tree(), SPLIT_AMD_BUS)?, functions })
        };
        self.has_other_vendors().then(read).transpose()
    }

    /// The minor numbers of the render nodes of the AMD GPU with parts on demand. The first is also
    /// the whole GPU's.
    pub fn part_minors(&self) -> Range<u32> {
        let first = FIRST_RENDER_MINOR + self.amd_buses.len() as u32 * NODES_PER_AMD_GPU;
        first..first + NODES_PER_AMD_GPU
    }

    /// The minor numbers of the virtual functions' render nodes, which follow their GPU's.
    pub fn function_minors(&self) -> Range<u32> {
        let first = self.part_minors().end + 1;
        first..first + u32::from(FUNCTIONS)
    }

    /// The agent's lists of the containers that have a limit on memory.
    pub fn limit_accounts(&self) -> Result<Vec<PathBuf>> {
        self.json_files("limited", "")
    }

    /// The entries of AMD GPUs in the agent's partition journal.
    pub fn amd_journal(&self) -> Result<Vec<PathBuf>> {
        self.json_files("hardware", "amd-")
    }

    /// The agent's records of the resets that it has begun and not finished.
    pub fn unfinished_resets(&self) -> Result<Vec<PathBuf>> {
        let mut records = self.json_files("hardware/resets", "")?;
        records
            .retain(|path| fs::read_to_string(path).is_ok_and(|text| !text.contains("\"idle\"")));
        Ok(records)
    }

    fn json_files(&self, dir: &str, prefix: &str) -> Result<Vec<PathBuf>> {
        let dir = format!("{AGENT_DIR}/{dir}");
        if self.path(&dir)?.exists() {
            self.files(&dir, |name| name.starts_with(prefix) && name.ends_with(".json"))
        } else {
            Ok(Vec::new())
        }
    }

    pub fn count(&self, usage: Use) -> usize {
        self.gpus.iter().filter(|gpu| **gpu == usage).count()
    }

    pub fn tree(&self) -> Tree {
        Tree::open(&state_dir().join(self.name).join("lib/polydra-sim"))
    }

    /// Where this process finds a path of the node. It fails while the node is down or has yet to
    /// mount its file systems.
    pub fn path(&self, path: &str) -> Result<PathBuf> {
        let init = fs::read_to_string(state_dir().join(format!("{}.pid", self.name)))?;
        let process = Path::new("/proc").join(init.trim());
        let name = fs::read_to_string(process.join("cmdline"))?;
        let is_up = name.ends_with(&format!("_enter\0{}\0", self.name))
            && process.join("root/run/kubelet.pid").exists();
        let path = process.join("root").join(path.trim_start_matches('/'));
        is_up.then_some(path).ok_or_else(|| anyhow!("{} is down", self.name))
    }

    /// The paths in a directory of the node whose names are wanted, sorted.
    pub fn files(&self, dir: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.path(dir)?)?.flatten();
        let entries = entries.filter(|entry| wanted(&entry.file_name().to_string_lossy()));
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        Ok(paths)
    }

    /// The directory of each process in the node's `/proc`.
    pub fn processes(&self) -> Result<Vec<PathBuf>> {
        self.files("/proc", |name| name.parse::<u32>().is_ok())
    }

    pub fn records(&self) -> Result<Vec<PathBuf>> {
        self.files(&format!("{AGENT_DIR}/ledger"), |name| name.ends_with(".json"))
    }

    pub fn cdi_files(&self) -> Result<Vec<PathBuf>> {
        self.files(CDI_DIR, |name| name.starts_with("polydra.dev"))
    }

    pub fn run(&self, command: &[&str]) -> Result<String> {
        self.path("/")?;
        cluster(&[&["on", self.name], command].concat())
    }
}

/// The simulator adds a line to this file for each run of the GPU's cleaner shader.
fn shader_file(bus: u8) -> String {
    format!("{}/run_cleaner_shader", pci::dir(bus))
}

pub fn cluster(args: &[&str]) -> Result<String> {
    try_cluster(args, "").map_err(|error| anyhow!("{}", error.trim()))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
