//! Why the runtime could not be asked about its containers.

use polydra_model::describe;
use tokio::time::error::Elapsed;

/// A retry may help with each of these.
#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error("{runtime} does not answer; if its socket is elsewhere, set --runtime-socket")]
    Unreachable { runtime: String },
    #[error("the runtime did not answer: {0}")]
    Timeout(Elapsed),
    #[error("{}", describe(.0))]
    Call(tonic::Status),
    #[error("it does not describe its containers")]
    NoDescription,
    #[error(transparent)]
    BadDescription(#[from] serde_json::Error),
}
