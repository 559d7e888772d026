//! The `polydra.dev/v1beta1` documents. Those that people write are strict: a misspelt field is an
//! error, never a setting that silently does nothing.

pub mod autoscaler;
pub mod classes;
mod config_file;
mod device_config;
mod health_rule;
mod matcher;
mod node_config;
pub mod node_status;
mod partition_rule;
mod sharing_rule;
mod stack;

pub use config_file::{ConfigError, ConfigFile};
pub use device_config::{DeviceConfig, DeviceConfigError};
pub use health_rule::VANISHED;
pub use node_config::NodeConfig;
pub use stack::NodeSoftware;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
enum ApiVersion {
    #[default]
    #[serde(rename = "polydra.dev/v1beta1")]
    V1beta1,
}
