//! What an accelerator is, whoever made it. This crate knows neither Kubernetes nor gRPC.
//!
//! ```text
//! Host ─► Family::discover ─► Device ─► attributes, Vitals
//!                               └─► Family::device_edits, shared_edits ─► Edits
//! ```

mod arrange;
mod attribute;
pub mod bounded;
pub mod checksum;
mod device;
mod discovery;
pub mod durable;
mod edits;
mod error;
mod family;
pub mod guard;
mod health;
mod hook;
pub mod host;
pub mod ldcache;
mod memo;
mod memory;
pub mod order;
pub mod pci;
mod quantity;
mod sharing;
mod telemetry;
mod vendor;
pub mod versioned;
mod words;

pub use arrange::{ArrangeError, ClaimSetting, ClaimSettings, Notebook, Order, Partitioning};
pub use attribute::{
    ATTRIBUTES, AttributeType, EXTENDED_RESOURCE_ATTRIBUTE, Value, lenient_version,
};
pub use device::{Device, dns_label, is_within, physical_name};
pub use discovery::{Discovery, Problem};
pub use edits::{DeviceNode, Edits, Mount, NodeSource, check_variable};
pub use error::{HostError, describe};
pub use family::{Context, Family, Labels, Notify, PartitioningOf, is_of_family};
pub use health::{Event, Severity, Signal, Vitals};
pub use hook::{
    ChangedLine, DEVICE_VARIABLE_PREFIX, Files, HookCall, Libraries, Library, LibraryOverride,
    NodeMask, OverrideRule, Scope, Variables,
};
pub use host::Host;
pub use memo::Memo;
pub use memory::Memory;
pub use quantity::{InvalidQuantity, Quantity, WrittenQuantity};
pub use sharing::{Share, Sharing, SharingOptions, Unit, replica_name, split_replica};
pub use telemetry::Reading;
pub use vendor::{
    Admission, HostService, Listing, ReplicaPolicy, Replicated, UpgradeSigns, Upgrades, VendorStack,
};
pub use words::{Interconnect, Kind, Precision, Reason};

/// The name of the DRA driver, of its attribute domain and of its API group.
pub const DRIVER: &str = "polydra.dev";
