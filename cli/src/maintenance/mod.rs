//! `polydra cordon`, `uncordon`, `drain` and `reset`, which each work on one device.
//!
//! A command asks the device's agent through an annotation of the Node, which works in both modes
//! and leaves the node config alone. The agent answers in its AcceleratorNode.

pub mod cordon;
pub mod drain;
pub mod reset;
mod taint_rules;
mod target;

pub use target::Flags;
