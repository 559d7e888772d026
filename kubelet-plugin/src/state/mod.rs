//! The values that the agent's tasks share.

pub mod checks;
pub mod config;
pub mod inventory;
pub mod lead;
pub mod node;
pub mod sources;
