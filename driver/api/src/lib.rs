//! The resources and documents of the API group `polydra.dev/v1beta1`. Nothing here calls a
//! cluster.
//!
//! | Kind | Written by | Module |
//! |---|---|---|
//! | `AcceleratorClass` | An admin; the controller writes its status | [`classes`] |
//! | `AcceleratorNode` | The agent of each node | [`node_status`] |
//! | `AcceptanceRun` | `polydra accept` | [`acceptance`] |
//! | `DeviceConfig` | A tenant, as the opaque parameters of a claim | [`DeviceConfig`] |
//! | A pod's request for a class | A tenant; the controller writes the answer | [`placement`] |
//!
//! What people write is read strictly: a misspelt field is an error, never a setting that silently
//! does nothing. What our own programs write is read leniently, because releases run side by side.
//!
//! The chart's CustomResourceDefinitions are generated from these types by [`definitions`], so a
//! doc comment on a field is also what `kubectl explain` shows. The fifth kind, `NodeConfig`,
//! depends on the accelerator families and so is in the crate `polydra-config`.

#![deny(missing_docs)]
// Clippy takes two printer columns of the same type for a repeated attribute.
#![allow(clippy::duplicated_attributes)]

pub mod acceptance;
mod api_version;
pub mod autoscaler;
pub mod classes;
mod definitions;
mod device_config;
mod enforcement;
pub mod node_status;
pub mod placement;
mod schema;

pub use api_version::ApiVersion;
pub use definitions::definitions;
pub use device_config::{DeviceConfig, DeviceConfigError};
pub use enforcement::{Enforceable, describe_limits, enforcing_config};
