//! Counters of how long the agent's operations take, and why they fail.
//!
//! A failure's reason follows from its error's variant and never from its text, so the number of
//! series is fixed.

mod counters;

pub use counters::{Failure, FailureReason, Operation, Timer, register};
