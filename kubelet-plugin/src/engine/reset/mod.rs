//! Resets a free device when its vendor prescribes that, or when an admin asks.
//!
//! ```text
//! faults, requests, holders ─► facts ─► plan ─► procedure ─► the device's record
//!                                         └─► Repair ─► the node's status and conditions
//! ```
//!
//! [`plan`] decides with no I/O. The [`procedure`] stores each stage before it does that stage's
//! work, so an agent goes on from wherever its predecessor was killed. It takes the first stage
//! under the ledger's lock, under which a grant also looks for resets. So a device is never both
//! held and in a reset.

mod facts;
mod plan;
mod procedure;
mod task;
mod timed_steps;

pub use procedure::Procedure;
pub use task::keep_mended;
