//! Tracks which pods hold which devices through a device plugin, whether ours or a vendor's.
//!
//! The kubelet never tells a device plugin that a pod has ended. The agent finds out from four
//! sources, each of which misses something, and writes the result to the ledger:
//!
//! ```text
//! the node's pods ──────────┐
//! PodResources ─────────────┤
//! the kubelet's checkpoint ─┼─► Readings ─► verdict ─► Snapshot ─► ledger
//! the runtime's containers ─┘
//! ```
//!
//! [`AllocationTracker`] does all the I/O, and `verdict` is pure. A device is free only when no
//! source names it. While a source is failing, no pod is taken to have ended.

mod device_nodes;
mod kubelet;
mod outages;
mod pending;
mod pods;
mod snapshot;
mod tracker;
mod verdict;

pub use kubelet::{Assignment, Checkpoint};
pub use pods::{PodFacts, kubelet_uid, vendor_families};
pub use snapshot::Snapshot;
pub use tracker::AllocationTracker;
