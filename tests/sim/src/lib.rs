//! Simulated hosts: directory trees that the real discovery code reads, and a stand-in NVML that
//! the real loader opens. They follow the kernel's and the vendors' formats, and share no code with
//! the driver.

pub mod amd;
pub mod nvidia;
mod pci;
mod profiles;
mod tree;

pub use profiles::{PROFILES, Profile, build};
pub use tree::Tree;
