//! What an accelerator is, whoever made it. This crate knows neither Kubernetes nor gRPC.
//!
//! A [`Family`] reads a [`Host`] and returns a [`Discovery`] with its [`Device`]s. The agent
//! publishes each device's attributes, watches its [`Vitals`], and asks the family for the
//! [`Edits`] that give the device to a container.
//!
//! ```text
//! Host ─► Family::discover ─► Device ─► attributes, Vitals
//!                               └─► Family::device_edits, shared_edits ─► Edits
//! ```
//!
//! A family may also implement [`Clearing`], [`Ownership`], [`Partitioning`], [`Resetting`],
//! [`Sharing`], [`Tuning`] and [`VendorPlugin`]. The crate also holds the small tools that every
//! program needs: [`Quantity`], [`versioned`] and [`durable`] files, and [`bounded`] input.

#![deny(missing_docs)]

mod attribute;
pub mod bounded;
mod cgroup;
pub mod channels;
pub mod checksum;
mod clearing;
mod device;
mod discovery;
pub mod durable;
mod edits;
mod enums;
mod error;
mod fact;
mod family;
mod function;
mod generated;
pub mod guard;
mod health;
mod hook;
pub mod host;
mod labels;
pub mod ldcache;
mod limits;
mod listing;
mod memo;
mod memory;
mod memory_limits;
pub mod order;
mod partitioning;
mod passthrough;
pub mod pci;
pub mod processes;
mod quantity;
pub mod rdma;
mod resetting;
pub mod service;
mod share;
mod sharing;
mod telemetry;
pub mod text;
mod trail;
mod tuning;
mod vendor;
pub mod versioned;
pub mod vfio;

pub use attribute::{
    ATTRIBUTES, AttributeType, EXTENDED_RESOURCE_ATTRIBUTE, Value, lenient_version,
};
pub use cgroup::Cgroup;
pub use clearing::{Clearing, NOT_CLEARED};
pub use device::{Device, dns_label, is_of_family, is_within, physical_name};
pub use discovery::{Discovery, Problem};
pub use edits::{DeviceNode, Edits, Mount, NodeSource, VariableError, check_variable};
pub use enums::{Interconnect, Kind, Precision, Reason};
pub use error::{HostError, Unsupported, describe};
pub use family::{Context, DeviceTest, Family, FamilyInfo, Notify, Ownership, PartitioningOf};
pub use generated::RUNTIMES;
pub use health::{Event, Severity, Signal, Vitals};
pub use hook::{
    ChangedLine, DEVICE_VARIABLE_PREFIX, Files, HookCall, Libraries, Library, LibraryOverride,
    NodeMask, OverrideRule, Scope, Variables,
};
pub use host::Host;
pub use labels::Labels;
pub use limits::{Limit, Limits, WantedLimits};
pub use listing::Listing;
pub use memo::Memo;
pub use memory::Memory;
pub use memory_limits::{LimitRequest, MemoryLimit, MemoryLimits, MemoryShare, MemoryUse};
pub use partitioning::{ArrangeError, DesiredState, Journal, PartitionPolicy, Partitioning};
pub use quantity::{InvalidQuantity, Quantity, WrittenQuantity};
pub use resetting::{Remedy, ResetProgress, ResetSteps, ResetTarget, Resetting};
pub use share::{Share, SharingOptions, SharingPolicy, Unit, replica_name, split_replica};
pub use sharing::{HeldShares, Sharing};
pub use telemetry::Reading;
pub use tuning::{ClaimSetting, ClaimSettings, Tuning};
pub use vendor::{
    Admission, HostService, ReplicaPolicy, Replicated, SwitchLabel, UpgradeSigns, Upgrades,
    VendorPlugin, VendorStack,
};

/// The name of the DRA driver, of its attribute domain and of its API group.
pub const DRIVER: &str = "polydra.dev";
