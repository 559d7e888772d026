//! What the leader keeps of a pod that uses claims, and of those claims' allocations. Choosing
//! images and writing records both work from these.

mod allocation;
mod events;
mod limited;
mod pod;

pub use allocation::{Allocation, Grant};
pub use events::tell;
pub use limited::{DEADLINE, LimitedCluster, retry_delay};
#[cfg(test)]
pub use pod::UsedClaim;
pub use pod::{ClaimOrigin, Container, Run, TrackedPod};
