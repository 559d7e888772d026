//! NVML in a process of its own. The parent writes a line of JSON to the child's standard input,
//! which is a socket, and the child answers on it with another. Events come unasked, in the same
//! way.

mod calls;
mod child;
mod client;
mod measure;
mod partition;
mod process;
mod profile_name;
mod protocol;
mod query;
mod raw;
mod raw_limits;
mod raw_mig;
mod report;
#[cfg(test)]
mod tests;
mod worker;

pub use calls::{Call, Change, ComputeMode, Failure, GpuInstance, MigState, Placement, Profile};
pub use child::run_as_child;
pub use client::{Client, NoReport, Target};

pub use protocol::Message;
pub use report::{Fabric, Gpu, MigIds, MigInstance, Report};
