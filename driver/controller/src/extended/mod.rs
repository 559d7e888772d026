//! Lets pods that ask for a device plugin's extended resource run through DRA.
//!
//! ```text
//! DeviceClasses ─► plan ─► names ─► the extendedResourceName of the chart's classes
//! DeviceClasses, fleet, pods ─► waiting ─► an event on each pod whose resource is not served
//! ```
//!
//! The chart makes one DeviceClass for each resource, without the resource's name. Whether a class
//! should carry that depends on the cluster's gates and on other drivers, so it is decided here.
//! The objects themselves stay Helm's, which refuses a rollback over one that it does not list.

pub mod names;
mod plan;
#[cfg(test)]
mod tests;
mod waiting;

pub use waiting::Waiting;
