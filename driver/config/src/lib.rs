//! The node config: an admin's file of `NodeConfig` documents, of which each node takes the first
//! whose `nodeSelector` matches its labels.
//!
//! ```text
//! bytes ─► ConfigFile ─► for_node(labels) ─► NodeConfig ─► apply(discovery), excludes(device), …
//! ```
//!
//! A document has lists of rules (`exclude`, `health`, `partitions`, `passthrough`, `sharing` and
//! `stacks`), each of which chooses devices by their attributes, and a `settings` section for each
//! family. The whole file is checked when it is read. A misspelt field is an error that names its
//! path, never a setting that silently does nothing.
//!
//! The families define their own settings, attributes and health codes. That is why this crate is
//! apart from `polydra-api`: the controller reads no node config, and so need not build them.

#![deny(missing_docs)]

mod config_file;
mod field_error;
mod health_rule;
mod matcher;
mod node_config;
mod partition_rule;
mod passthrough_rule;
mod serve_rdma;
mod sharing_rule;
mod stack;

pub use config_file::{ConfigError, ConfigFile};
pub use health_rule::VANISHED;
pub use node_config::NodeConfig;
pub use serve_rdma::ServeRdma;
pub use stack::NodeSoftware;
