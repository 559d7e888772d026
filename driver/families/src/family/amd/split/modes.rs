//! The compute modes, and which of them the driver allows.

use std::fmt;

use polydra_model::host::{fact, read_fact};
use polydra_model::pci::Function;
use polydra_model::{Host, lenient_version, physical_name};
use serde::{Deserialize, Serialize};

use crate::family::amd::driver::KERNEL_DRIVER;
use crate::family::amd::gpu;

pub const MODE_FILE: &str = "current_compute_partition";
const CHOICES_FILE: &str = "available_compute_partition";

/// A compute mode. They are in order, from the whole GPU to the smallest partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Spx,
    Dpx,
    Tpx,
    Qpx,
    Cpx,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spx => "spx",
            Self::Dpx => "dpx",
            Self::Tpx => "tpx",
            Self::Qpx => "qpx",
            Self::Cpx => "cpx",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Spx, Self::Dpx, Self::Tpx, Self::Qpx, Self::Cpx].into_iter();
        all.find(|mode| mode.name().eq_ignore_ascii_case(name))
    }

    /// The mode in which the device or partition with this name exists.
    pub fn of_device(name: &str) -> Self {
        let suffix = name.strip_prefix(physical_name(name)).unwrap_or_default();
        suffix.split('-').find_map(Self::named).unwrap_or(Self::Spx)
    }

    /// How many partitions a GPU with this many dies has.
    pub fn parts(self, dies: u64) -> u64 {
        match self {
            Self::Spx => 1,
            Self::Dpx => 2,
            Self::Tpx => 3,
            Self::Qpx => 4,
            Self::Cpx => dies,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The modes that the driver offers for one GPU.
pub struct Choices {
    /// In order. Newer drivers list only those that suit the memory mode. Older ones list all that
    /// the hardware has, and refuse the others when asked.
    pub modes: Vec<Mode>,
    /// The memory mode, such as `nps1`.
    pub memory: Option<String>,
}

impl Choices {
    /// The list is empty for a GPU that has no modes, and for a guest's virtual function.
    pub fn of(function: &Function) -> Result<Self, String> {
        let listed = read_fact(&function.dir.join(CHOICES_FILE))
            .map_err(|cause| format!("cannot read {CHOICES_FILE}: {cause}"))?;
        let listed = listed.unwrap_or_default();
        let mut modes = Vec::from_iter(listed.split([',', ' ']).filter_map(Mode::named));
        modes.sort();
        modes.dedup();
        Ok(Self { modes, memory: gpu::memory_mode(function) })
    }

    /// The mode that a layout names. It may end in the present memory mode, as the attribute
    /// `partition` does.
    pub fn choose(&self, layout: &[String]) -> Result<Mode, String> {
        let chosen = || {
            let [profile] = layout else { return None };
            let (mode, memory) = profile.split_once('-').unzip();
            let has_memory = |memory: &str| self.memory == Some(memory.to_ascii_lowercase());
            Mode::named(mode.unwrap_or(profile))
                .filter(|mode| self.modes.contains(mode) && memory.is_none_or(has_memory))
        };
        chosen().ok_or_else(|| {
            let (layout, choices) = (layout.join(", "), self.layouts_but(None));
            format!("it cannot have [{layout}]{}; the valid choices are {choices}", self.scope())
        })
    }

    /// Says that the driver has refused a mode that it lists.
    pub fn ruled_out(&self, mode: Mode) -> String {
        let (scope, others) = (self.scope(), self.layouts_but(Some(mode)));
        format!("the driver refuses {mode}{scope}; the other choices that it lists are {others}")
    }

    /// Identifies an attempt at a mode, whose outcome depends on the memory mode.
    pub fn attempt(&self, mode: Mode) -> String {
        format!("{mode}{}", self.scope())
    }

    fn scope(&self) -> String {
        let scope = |memory| format!(" in the memory mode {memory}, which only an admin changes");
        self.memory.as_ref().map(scope).unwrap_or_default()
    }

    fn layouts_but(&self, left_out: Option<Mode>) -> String {
        let modes = self.modes.iter().filter(|mode| Some(**mode) != left_out);
        Vec::from_iter(modes.map(|mode| format!("[{mode}]"))).join(", ")
    }
}

/// Whether a GPU can be switched while processes use the host's other GPUs. An older driver refuses
/// while any process at all has `/dev/kfd` open.
///
/// Linux has allowed it since 6.17. Only AMD's own package of the driver declares a version. That
/// is the number of the kernel under its development tree, which is one release ahead of it.
pub fn switches_gpus_singly(host: &Host) -> bool {
    let package = Some(host.module_version(KERNEL_DRIVER)).filter(|version| !version.is_empty());
    let (version, least) = match package {
        Some(version) => (version, (6, 16)),
        None => (fact(&host.path("/proc/sys/kernel/osrelease")).unwrap_or_default(), (6, 17)),
    };
    let version = lenient_version(&version);
    (version.major, version.minor) >= least
}
