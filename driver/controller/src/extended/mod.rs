//! Lets pods that ask for a device plugin's extended resource run through DRA.
//!
//! ```text
//! DeviceClasses ─► plan ─► names ─► the extendedResourceName of the chart's classes
//! DeviceClasses, fleet, pods ─► diagnosis, waiting ─► an event on each pod that is not served
//! ```
//!
//! The chart makes one DeviceClass for each resource, without the resource's name. Whether a class
//! should carry that depends on the cluster's gates and on other drivers, so it is decided here.
//! The objects themselves stay Helm's, because Helm refuses a rollback over an object that it does
//! not list.

mod diagnosis;
pub mod names;
mod plan;
#[cfg(test)]
mod tests;
mod waiting;

pub use waiting::WaitingPods;
