//! Finds the node's devices and follows their health.

pub mod health;
pub mod scanner;
pub mod wakeups;
