//! A family's way of asking its vendor's runtime what it sees, for `polydra verify`.

use std::path::PathBuf;

use polydra_model::{Host, Unsupported};
use serde::{Deserialize, Serialize};

/// Receives the outcome of each step of a probe as that step ends.
pub type Report<'a> = &'a mut dyn FnMut(Step, Outcome);

/// How to try one vendor's runtime.
pub struct RuntimeProbe {
    /// Runs on the host, and returns the directories that the container needs on its library path.
    /// The error says why the runtime cannot be tried.
    pub host_dirs: fn(&Host) -> Result<Vec<PathBuf>, Unsupported>,
    /// Runs in the container, in a process that may hang or crash. It stops at the first step that
    /// does not pass.
    pub run: fn(&Target, Report<'_>),
    /// Whether `run` goes on to [`Step::Kernel`].
    pub runs_a_kernel: bool,
    /// Allocates this many bytes of the memory of the only device that the runtime sees, until the
    /// process ends. It runs in the container, and may be called again.
    pub allocate: fn(usize) -> Result<(), AllocationError>,
}

/// Why a runtime gave no memory. Each text names the call and its error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocationError {
    /// The runtime says that no memory is left.
    OutOfMemory(String),
    /// The call failed for any other reason.
    Other(String),
}

impl From<String> for AllocationError {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

/// One step of a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The runtime loads and sees exactly the device.
    Runtime,
    /// A small program runs on the device and gives the right result.
    Kernel,
}

/// What a check showed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", content = "detail", rename_all = "camelCase")]
pub enum Outcome {
    /// The text says what was proven.
    Passed(String),
    /// The text says what went wrong.
    Failed(String),
    /// The text says why the check could not run.
    NotTried(String),
}

/// The one device that the runtime should see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// The device's attribute `id`.
    pub id: String,
    /// Its PCI address, if it has one.
    pub address: Option<String>,
    /// Whether it is a partition.
    pub is_part: bool,
}

impl Target {
    /// The outcome for a runtime that tells devices apart only by their PCI addresses, and that
    /// sees these.
    pub fn is_alone_among(&self, runtime: &str, seen: &[String]) -> Outcome {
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
