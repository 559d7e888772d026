//! The commands that show a fleet, and the one view of it that they share.
//!
//! ```text
//!       Nodes, AcceleratorNodes, slices,
//! read ─► claims and pods (Objects) ─► assemble ─► Device ─► devices, usage, top, topology
//!                     └────────────────────────────────────► doctor
//! ```
//!
//! Every step is linear in the size of the fleet. What the user may not read is unknown, not empty.

mod agents;
mod assemble;
mod device;
pub mod devices;
pub mod doctor;
mod format;
mod kinds;
mod read;
mod scope;
pub mod top;
pub mod topology;
pub mod usage;
mod view;

pub use scope::node_name;
