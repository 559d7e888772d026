//! The fixture of these tests: one real agent on a simulated host, with all its files in a
//! temporary directory and a fake API server beside it.

mod claims;
mod crash_run;
mod gpus;
mod kubelet;
mod programs;
mod simulated;

pub use claims::NODE;
pub use crash_run::*;
pub use gpus::*;
pub use kubelet::Outcome;
pub use polydra_test_support::{wait_for, wait_until};
pub use programs::*;
pub use simulated::SimulatedNode;
