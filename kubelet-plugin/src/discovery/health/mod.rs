//! Decides whether each device is healthy.
//!
//! A family only reports signals, such as a vendor's error codes. The [`tracker`] turns them into
//! faults and recoveries, with no I/O. The [`HealthMonitor`] feeds it, saves its [`faults`] in the
//! [`Store`] so that a restart does not forget them, and sends its events. The records of
//! [`resets`] tell a discovery which devices to leave alone.

mod faults;
mod monitor;
pub mod resets;
mod store;
#[cfg(test)]
mod tests;
mod tracker;

pub use faults::serial;
pub use monitor::HealthMonitor;
pub use store::Store;
