//! Says whether the devices are there for a waiting pod, and if not, why not.
//!
//! [`analyse`] runs the allocator. If nothing fits, the [`funnel`] of each request shows the test
//! that leaves too few devices, [`blockers`] finds the pods in the way, and [`nearest`] finds
//! requests that would fit now.

mod analysis;
mod blockers;
mod extended;
mod funnel;
mod nearest;
mod parts;
pub mod stages;
mod unserved;

pub use analysis::analyse;
