//! Finds out what the node has, and keeps the values in [`crate::state`] current.
//!
//! ```text
//! Node ──────────► node ───┬─► dra_api ─► DraApi
//! config file ───► config ─┤
//! kernel events ─► wakeups ┴─► scanner ─► health ─► Inventory
//! ```
//!
//! Each family has its own scanner task, so that a driver that hangs delays no other family.

pub mod config;
pub mod dra_api;
pub mod health;
pub mod node;
pub mod rounds;
pub mod scanner;
pub mod wakeups;
