//! The node config that is in force on this node.

use std::sync::Arc;

use polydra_config::NodeConfig;
use polydra_model::{Device, is_of_family};

/// The config file's document for this node, and what follows from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The document that the node's labels select.
    pub node: Arc<NodeConfig>,
    /// The families that are turned off. While no valid config is known, that is all of them.
    pub families_off: Vec<&'static str>,
    /// Why the file's present content is not in force, or `None` if it is.
    pub problem: Option<String>,
}

impl Config {
    /// Whether the config keeps this device from being offered.
    pub fn excludes(&self, device: &Device) -> bool {
        self.families_off.iter().any(|family| is_of_family(&device.name, family))
            || self.node.excludes(device)
    }
}
