//! What the cluster shows of a node, its agent and the vendors' DaemonSets.

pub mod daemon_set;
pub mod owner;
pub mod status;
pub mod view;
