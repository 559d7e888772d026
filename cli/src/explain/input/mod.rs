//! What `explain` reads from the API server. It writes nothing.

mod cluster_state;
mod reader;
mod subject;

pub use cluster_state::ClusterState;
pub use reader::Reader;
pub use subject::{Claim, ClaimState, PodClaim, Subject, Target, phase};
