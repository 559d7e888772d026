//! Why an `Allocate` call fails.

use polydra_model::Unsupported;

use super::list::NotOffered;
use crate::engine::EngineError;
use crate::state::operations::{Failure, FailureReason};

/// Why a container cannot have the devices that the kubelet chose for it. The kubelet never
/// retries: it fails the pod with this message.
#[derive(Debug, thiserror::Error)]
pub enum AllocateError {
    #[error("the kubelet asked for no device")]
    NoDevices,
    #[error("{resource} has no device {id} on this node")]
    UnknownId { resource: String, id: String },
    #[error("device {device} is not offered: {cause}")]
    NotOffered { device: String, cause: NotOffered },
    /// The vendor's runtime would reject this set of devices.
    #[error(transparent)]
    UnsupportedSet(Unsupported),
    #[error(
        "the node's config lets a container have only 1 of {resource}, which is shared, and not \
         {count}"
    )]
    TooManyReplicas { resource: String, count: usize },
    #[error("device {device} is still in another pod, which the kubelet no longer counts")]
    StillInUse { device: String },
    #[error("the node's sharing config has just changed")]
    SharingChanged,
    /// The hardware could not be set up, or its container edits could not be built.
    #[error(transparent)]
    SetUp(EngineError),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error("cannot record the devices")]
    Record(#[source] EngineError),
}

impl Failure for AllocateError {
    fn reason(&self) -> FailureReason {
        match self {
            Self::SetUp(error) | Self::Record(error) => error.reason(),
            Self::NoDevices
            | Self::UnknownId { .. }
            | Self::NotOffered { .. }
            | Self::UnsupportedSet(_)
            | Self::TooManyReplicas { .. }
            | Self::StillInUse { .. }
            | Self::SharingChanged
            | Self::Encode(_) => FailureReason::Refused,
        }
    }
}
