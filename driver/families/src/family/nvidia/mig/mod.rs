//! MIG instances as devices: those that stand, those that could be made, and fixed layouts.

mod instance;
pub mod layout;
pub mod placement;
#[cfg(test)]
pub mod testing;

pub use instance::{capability_nodes, describe, profile_of};
