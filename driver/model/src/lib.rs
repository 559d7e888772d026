//! What an accelerator is, whoever made it. This crate knows neither Kubernetes nor gRPC.
//!
//! ```text
//! Host ─► Family::discover ─► Device ─► attributes
//!                               └─► Family::device_edits, shared_edits ─► Edits
//! ```

mod attribute;
mod device;
mod edits;
mod error;
mod family;
pub mod host;
pub mod pci;

pub use attribute::{ATTRIBUTES, AttributeType, Value, lenient_version};
pub use device::{Device, Interconnect, Kind, Memory, Precision, physical_name};
pub use edits::{DeviceNode, Edits, Libraries, LibraryOverride, Mount, NodeSource};
pub use error::{HostError, describe};
pub use family::{Discovery, Family, Labels, Problem, is_of_family};
pub use host::Host;

/// The name of the DRA driver, of its attribute domain and of its API group.
pub const DRIVER: &str = "polydra.dev";
