//! Simulated hosts: directory trees that the real discovery code reads, a stand-in NVML that the
//! real loader opens, and a library to preload that answers ioctls. They follow the kernel's and
//! the vendors' formats, and share no code with the driver.

pub mod amd;
pub mod edge;
pub mod gaudi;
pub mod intel;
mod load;
pub mod neuron;
pub mod nvidia;
pub mod pci;
mod profiles;
pub mod replay;
pub mod tpu;
mod tree;

pub use load::{Load, set_load};
pub use profiles::{PROFILES, Profile, build};
pub use tree::Tree;

/// Says that a test cannot run here. It writes past the test runner, which hides a passing test's output.
pub fn skipped(reason: &str) {
    use std::io::Write;
    drop(writeln!(std::io::stderr(), "skipped: {reason}"));
}
