//! What a migration would do, which is shown before anything changes.

mod cluster;
mod node;
pub mod render;
pub mod workloads;

pub use cluster::ClusterPlan;
pub use node::{NodePlan, Outcome};
