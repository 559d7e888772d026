//! The `polydra.dev/v1beta1` documents that people write. All are strict: a misspelt field is an
//! error, never a setting that silently does nothing.

mod device_config;
mod node_config;

pub use device_config::{DeviceConfig, DeviceConfigError};
pub use node_config::{ConfigError, ConfigFile, NodeConfig};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
enum ApiVersion {
    #[default]
    #[serde(rename = "polydra.dev/v1beta1")]
    V1beta1,
}
