//! Why the engine does not give or release a device.

use std::time::Duration;

use polydra_ledger::LedgerError;
use tokio::time::error::Elapsed;

use super::cdi::{BuildError, HookCannotRun};
use super::channels::ChannelError;
use super::claim::{AllocationError, FetchError, PeerError, Refusal};
use super::nics::NicError;
use super::partitions::PartitionError;
use super::runtime::{CdiUnusable, RuntimeError};
use crate::state::operations::{Failure, FailureReason};

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

/// Each message includes its cause, and reaches the pod's events.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Allocation(#[from] AllocationError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Peers(#[from] PeerError),
    #[error(transparent)]
    Nics(#[from] NicError),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Build(#[from] BuildError),
    #[error(transparent)]
    Hook(#[from] HookCannotRun),
    #[error(transparent)]
    CdiUnusable(#[from] CdiUnusable),
    #[error("{runtime} is restarting, so it is not known whether CDI is on")]
    RuntimeRestarting { runtime: String },
    /// The runtime could not be asked which devices its containers have.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error("a container still runs with the claim's devices")]
    InUse,
    #[error("cannot tell whether a container still has the claim's devices: {0}")]
    UseUnknown(RuntimeError),
    /// The record that a change was worked out from is no longer in the ledger. A retry helps.
    #[error("the claim's record changed meanwhile")]
    RecordChanged,
    /// The claim was allocated anew, and the CDI names that the kubelet still has for it cannot
    /// stand for its new devices.
    #[error(
        "the kubelet remembers another number or kind of devices for it; delete all of its pods, \
         and make them again once they have ended"
    )]
    NamesDoNotFit,
    #[error(
        "the API server, the ledger and the devices together took more than {} s: {cause}",
        budget.as_secs()
    )]
    OverBudget { budget: Duration, cause: Elapsed },
}

impl Failure for EngineError {
    fn reason(&self) -> FailureReason {
        match self {
            Self::Fetch(FetchError::Api(_))
            | Self::Peers(PeerError::Api(_))
            | Self::Channel(ChannelError::Api(_) | ChannelError::SlicesUnknown)
            | Self::Nics(NicError::Class(_) | NicError::SlicesUnknown) => FailureReason::Api,
            Self::Allocation(AllocationError::Config { .. } | AllocationError::ForAdmins(_)) => {
                FailureReason::Config
            }
            Self::Ledger(LedgerError::Conflict(_)) => FailureReason::Held,
            Self::Ledger(_) => FailureReason::Ledger,
            Self::Partition(PartitionError::SetUp { .. })
            | Self::Channel(
                ChannelError::Host(_) | ChannelError::HostDaemon(_) | ChannelError::NotReady(_),
            )
            | Self::Build(BuildError::Device { .. } | BuildError::Driver { .. }) => {
                FailureReason::Host
            }
            Self::Fetch(FetchError::Timeout(_))
            | Self::Runtime(RuntimeError::Timeout(_))
            | Self::UseUnknown(RuntimeError::Timeout(_))
            | Self::OverBudget { .. } => FailureReason::Timeout,
            Self::Fetch(_)
            | Self::Allocation(_)
            | Self::Refused(_)
            | Self::Nics(_)
            | Self::Channel(_)
            | Self::Peers(PeerError::Split { .. })
            | Self::Partition(PartitionError::Busy { .. })
            | Self::Build(_)
            | Self::Hook(_)
            | Self::CdiUnusable(_)
            | Self::RuntimeRestarting { .. }
            | Self::Runtime(_)
            | Self::InUse
            | Self::UseUnknown(_)
            | Self::RecordChanged
            | Self::NamesDoNotFit => FailureReason::Refused,
        }
    }
}

#[cfg(test)]
mod tests {
    use polydra_api::DeviceConfig;
    use polydra_kubernetes::ApiError;
    use polydra_ledger::Conflict;
    use polydra_model::{ArrangeError, HostError};

    use super::*;

    #[test]
    fn the_reason_follows_from_the_variant_and_contention_is_no_fault_of_the_ledger() {
        use FailureReason::{Api, Config, Held, Host, Ledger, Refused};
        let name = || "held".to_owned();
        let conflict = |conflict: Conflict| EngineError::Ledger(conflict.into());
        let invalid = DeviceConfig::parse(&serde_json::Value::Null, &[]).unwrap_err();
        let busy = LedgerError::Busy { path: name().into(), waited: Duration::ZERO };
        let failed = ArrangeError::Failed(name());
        for (error, reason) in [
            (conflict(Conflict::Held { device: name(), holder: name() }), Held),
            (conflict(Conflict::Overlaps { device: name(), former: name(), holder: name() }), Held),
            (conflict(Conflict::Covers { device: name(), held: name(), holder: name() }), Held),
            (conflict(Conflict::Full { device: name(), room: name() }), Held),
            (conflict(Conflict::Settings { device: name(), holder: name() }), Held),
            (busy.into(), Ledger),
            (FetchError::Api(ApiError::NotServed).into(), Api),
            (AllocationError::Config { origin: "claim", cause: invalid }.into(), Config),
            (PartitionError::SetUp { device: name(), cause: failed }.into(), Host),
            (BuildError::Device { device: name(), cause: HostError::new("") }.into(), Host),
            (Refusal::Excluded { device: name() }.into(), Refused),
            (EngineError::InUse, Refused),
        ] {
            assert_eq!(error.reason(), reason, "{error}");
        }
    }
}
