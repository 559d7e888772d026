//! Why a spec cannot be built.

use polydra_model::HostError;
use tokio::task::JoinError;

use super::env::EnvError;
use crate::engine::nics::NicError;
use crate::state::inventory::Unusable;

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// Discovery does not have the device in a usable state.
    #[error("device {device} cannot be used: {cause}")]
    Unusable { device: String, cause: Unusable },
    /// The host lacks something that this device needs.
    #[error("device {device} cannot be used: {cause}")]
    Device { device: String, cause: HostError },
    /// The host lacks something that all of the family's devices need.
    #[error("the {family} driver cannot be used: {cause}")]
    Driver { family: &'static str, cause: HostError },
    #[error("there is no family {0}")]
    NoFamily(&'static str),
    #[error(transparent)]
    Env(#[from] EnvError),
    #[error(transparent)]
    Nics(#[from] NicError),
    #[error("the host does not answer for {}; a kernel driver may be hung", devices.join(", "))]
    Hung { devices: Vec<String> },
    #[error(transparent)]
    Panicked(#[from] JoinError),
}
