//! Decides which API serves each device, and whether Polydra or the vendor serves its family.
//!
//! A device must never be on offer through DRA and through a device plugin at once, or it could go
//! to two tenants. This module moves devices between the two APIs, takes a family over from its
//! vendor's plugin, hands it back, and fences the node if that plugin returns while Polydra serves.
//!
//! ```text
//!  Node, pods, slices, ledger ─┐
//!  DaemonSets, sockets ────────┼─► observe ─► plan ─► serving.json ─► apply ─┬─► Serving
//!  allocations, claims ────────┘      ▲        │                             ├─► taints
//!                                     └────────┘ what to read next           └─► adopted CDI names
//! ```
//!
//! - `observe` and `apply` do the I/O, and decide nothing.
//! - `plan` is one pure function. It has every rule and every timer, and gets the time as an
//!   argument.
//! - [`Reconciler`] is the loop that connects them.
//!
//! The rest of the agent acts on the result, [`Serving`](crate::state::serving::Serving).

mod apply;
mod observe;
mod plan;
mod reconciler;
mod store;

pub use apply::{Applier, change_migration_taint};
pub use observe::{Inputs, Observer};
pub use plan::{TaintChange, first_state};
pub use reconciler::Reconciler;
pub use store::Store;
