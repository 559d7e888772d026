//! Asks a vendor's runtime what it sees, for `polydra verify`.
//!
//! [`Probe::plan`] runs on the host. [`Probe::run`] loads the vendor's code, which may hang or
//! crash, so it belongs in a process of its own inside the container that is being verified.

use std::path::PathBuf;

use polydra_model::{Device, Host, Unsupported};
use serde::{Deserialize, Serialize};

pub use crate::catalog::{AllocationError, Outcome, Step};
use crate::catalog::{Report, RuntimeProbe, Target};
use crate::family::catalogs;

const NO_PROBE: &str =
    "its runtime comes with the workload's image, and Polydra has no probe for it";

/// A plan to try one device's runtime. It is serialized on its way into the container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    family: String,
    target: Target,
    /// For a runtime that comes with the workload's image, the directories of the host that hold
    /// the host's copy and its dependencies. The container must have them on its library path.
    pub host_dirs: Vec<PathBuf>,
}

impl Probe {
    /// Plans the probe of one device. The error says why its runtime cannot be tried.
    pub fn plan(host: &Host, family: &str, device: &Device) -> Result<Self, Unsupported> {
        let host_dirs =
            (probe_of(family).ok_or_else(|| Unsupported::new(NO_PROBE))?.host_dirs)(host)?;
        let target = Target {
            id: device.id.clone(),
            address: device.address.map(|address| address.to_string()),
            is_part: device.parent.is_some(),
        };
        Ok(Self { family: family.into(), target, host_dirs })
    }

    /// Reports each step as it ends, and stops at the first that does not pass.
    pub fn run(&self, report: Report<'_>) {
        match probe_of(&self.family) {
            Some(probe) => (probe.run)(&self.target, report),
            None => report(Step::Runtime, Outcome::NotTried(NO_PROBE.into())),
        }
    }

    /// Allocates memory on the device, and keeps it until the process ends.
    pub fn allocate(&self, bytes: usize) -> Result<(), AllocationError> {
        (probe_of(&self.family).ok_or_else(|| NO_PROBE.to_owned())?.allocate)(bytes)
    }
}

fn probe_of(family: &str) -> Option<&'static RuntimeProbe> {
    catalogs().iter().find(|catalog| catalog.family == family)?.probe
}

/// Whether this family's probe has a [`Step::Kernel`].
pub fn runs_a_kernel(family: &str) -> bool {
    probe_of(family).is_some_and(|probe| probe.runs_a_kernel)
}

/// Whether this is the file name of a vendor's daemon that keeps idle devices open, to watch them
/// or to keep their driver ready, and runs nobody's work on them.
pub fn only_watches(program: &str) -> bool {
    catalogs().iter().any(|catalog| catalog.monitors.contains(&program))
}
