//! Asks a vendor's runtime what it sees, for `polydra verify`.
//!
//! [`Probe::plan`] runs on the host. [`Probe::run`] loads the vendor's code, which may hang or
//! crash, so it belongs in a process of its own inside the container that is being verified.

mod cuda;
mod hsa;
mod level_zero;
mod library;

use std::path::PathBuf;

use polydra_model::{Device, Host};
use serde::{Deserialize, Serialize};

/// What a check showed, with a sentence that says what was proven, what went wrong or why not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", content = "detail", rename_all = "camelCase")]
pub enum Outcome {
    Passed(String),
    Failed(String),
    NotTried(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The runtime loads and sees exactly the device.
    Runtime,
    /// A small program runs on the device and gives the right result.
    Kernel,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    api: Api,
    target: Target,
    /// For a runtime that comes with the workload's image, the directories of the host that hold
    /// its own copy and what that needs. The container must have them on its library path.
    pub host_dirs: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Api {
    Cuda,
    Hsa,
    LevelZero,
}

/// The one device that the runtime should see.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Target {
    id: String,
    address: Option<String>,
    is_part: bool,
}

impl Api {
    fn of(family: &str) -> Option<Self> {
        match family {
            "nvidia" | "jetson" => Some(Self::Cuda),
            "amd" => Some(Self::Hsa),
            "intel-gpu" => Some(Self::LevelZero),
            _ => None,
        }
    }
}

impl Probe {
    /// The error says why the device's runtime cannot be tried.
    pub fn plan(host: &Host, family: &str, device: &Device) -> Result<Self, String> {
        let api = Api::of(family).ok_or(
            "its runtime comes with the workload's image, and Polydra has no probe for it",
        )?;
        let host_dirs = match api {
            Api::Cuda => Vec::new(),
            Api::Hsa => library::host_copy(host, &[hsa::LIBRARY])?,
            Api::LevelZero => library::host_copy(host, &[level_zero::LOADER, level_zero::DRIVER])?,
        };
        let target = Target {
            id: device.id.clone(),
            address: device.address.map(|address| address.to_string()),
            is_part: device.parent.is_some(),
        };
        Ok(Self { api, target, host_dirs })
    }

    /// Reports each step as it ends, and stops at the first that does not pass.
    pub fn run(&self, report: &mut dyn FnMut(Step, Outcome)) {
        match self.api {
            Api::Cuda => cuda::run(&self.target, report),
            Api::Hsa => report(Step::Runtime, hsa::look(&self.target)),
            Api::LevelZero => report(Step::Runtime, level_zero::look(&self.target)),
        }
    }
}

/// Whether this family's probe has a [`Step::Kernel`].
pub fn runs_a_kernel(family: &str) -> bool {
    matches!(Api::of(family), Some(Api::Cuda))
}

/// Whether this is the file name of a vendor's daemon that keeps idle devices open, to watch them
/// or to keep their driver ready, and runs nobody's work on them.
pub fn only_watches(program: &str) -> bool {
    const WATCHERS: &[&str] = &[
        "amd-metrics-exporter",
        "dcgm-exporter",
        "gpu-feature-discovery",
        "gpu-kubelet-plugin",
        "gpuagent",
        "nv-fabricmanager",
        "nv-hostengine",
        "nvidia-device-plugin",
        "nvidia-gridd",
        "nvidia-imex",
        "nvidia-persistenced",
        "nvidia-powerd",
        "xpumd",
    ];
    WATCHERS.contains(&program)
}

impl Target {
    /// Judges a runtime that tells devices apart by their PCI addresses alone.
    fn is_alone_among(&self, runtime: &str, seen: &[String]) -> Outcome {
        let expected = self.address.as_deref().unwrap_or_default();
        match seen {
            [address] if address == expected => {
                Outcome::Passed(format!("{runtime} sees one device, at {address}"))
            }
            [] => Outcome::Failed(format!("{runtime} sees no device")),
            _ => Outcome::Failed(format!(
                "{runtime} sees {}, and should see only {expected}",
                seen.join(", ")
            )),
        }
    }
}
