//! Why a device's checks end early.

use std::path::PathBuf;

use polydra_families::probe::Outcome;
use polydra_model::Unsupported;

/// Why the checks that are left have no outcome of their own.
pub enum Stop {
    Failed(anyhow::Error),
    NotTried(Objection),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Stop> for Outcome {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(error) => Self::Failed(format!("{error:#}")),
            Stop::NotTried(objection) => Self::NotTried(objection.to_string()),
        }
    }
}

/// Why a device is left alone. None of these says that anything is wrong with the device.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("{0} holds it")]
    Held(String),
    /// The holder has some device of the family, and it is not known which.
    #[error("{0} may hold it")]
    MayBeHeld(String),
    #[error("the claim does not hold all of it")]
    PartlyClaimed,
    #[error("process {process} ({program}) has {} open", node.display())]
    Open { process: String, program: String, node: PathBuf },
    #[error("it is not known whether it is free: {0:#}")]
    Unknown(anyhow::Error),
    /// The family's runtime does not take this set of devices.
    #[error(transparent)]
    Unsupported(Unsupported),
    #[error("its nodes changed while verify ran")]
    NodesChanged,
    /// Reading the host's processes took too long.
    #[error(transparent)]
    HostHangs(anyhow::Error),
    #[error(
        "its container needs {}; `cargo install` the package polydra-hook too, or use Polydra's \
         image",
        .0.display()
    )]
    NoHook(PathBuf),
    /// This process may not write the host's cgroups, as in a pod that has them read-only.
    #[error("{0:#}")]
    NoCgroup(anyhow::Error),
    #[error("verify was interrupted")]
    Interrupted,
}
