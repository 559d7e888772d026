//! The Kubernetes API as Polydra reads it. This is the only crate that knows the versions of
//! `resource.k8s.io`, and the agent, the controller and every command read the cluster through it.
//!
//! - [`objects`] has one slim type for each kind: ResourceSlice, ResourceClaim, DeviceClass, Pod
//!   and Node. Each reads every API version, and skips the fields that Polydra never uses.
//! - [`ResourceApi`] finds the version that the cluster serves, and [`ApiError`] says why a request
//!   failed.
//! - [`list`] reads a collection page by page, and [`watch`] keeps one current.
//! - [`Event`] is what we tell users about a Node or a Pod.
//! - [`extended`], [`selector`] and [`Release`] repeat the scheduler's rules: which DeviceClass
//!   serves an extended resource, which nodes a pod may use, and what each release gets wrong.
//!
//! ```text
//! API server ─► list, watch ─► slim objects ─► the caller's projection ─► WatchCache
//! ```
//!
//! A cluster may have 5,000 nodes and 30,000 pods. A process that runs for long therefore keeps no
//! whole object: it projects each one to a small value as soon as it arrives.

#![deny(missing_docs)]

// The `slim!` macro names this crate in a string, where `$crate` cannot be used.
extern crate self as polydra_kubernetes;

mod client;
mod error;
mod event;
mod eviction;
pub mod extended;
pub mod list;
pub mod names;
pub mod objects;
mod reference;
mod release;
pub mod selector;
mod version;
pub mod watch;
mod wire;

pub use client::{PublishedDevices, ResourceApi};
pub use error::ApiError;
pub use event::{Event, EventType, Recorded};
pub use eviction::{Evictor, evict};
pub use extended::{ExtendedClass, resources_served_by_us, serving_classes};
pub use reference::{Owner, PodReference};
pub use release::{Fault, Release};
pub use version::ApiVersion;
pub use watch::{Outage, WatchCache};
pub use wire::or_default;
