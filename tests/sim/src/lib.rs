//! Simulated hosts, for testing discovery without the hardware.
//!
//! A host is a [`Tree`]: a directory that the real discovery code reads as `/`. It comes with a
//! stand-in NVML that the real loader opens, and a library to preload that answers ioctls. Build
//! one from a named profile with [`build`], from a capture with [`replay`], or by hand with [`pci`]
//! and a vendor's module.
//!
//! The hosts follow the kernel's and the vendors' formats, and share no code with the driver.

#![deny(missing_docs)]

pub mod amd;
pub mod edge;
pub mod gaudi;
pub mod intel;
pub mod iommu;
mod load;
pub mod neuron;
pub mod nvidia;
pub mod pci;
mod profiles;
pub mod replay;
pub mod sysfs;
pub mod tpu;
mod tree;

pub use load::{Load, set_load};
pub use profiles::{PROFILES, Profile, build};
pub use tree::Tree;

/// Says that a test cannot run here. It writes straight to standard error, because the test runner
/// hides a passing test's output.
pub fn skipped(reason: &str) {
    use std::io::Write;
    drop(writeln!(std::io::stderr(), "skipped: {reason}"));
}
