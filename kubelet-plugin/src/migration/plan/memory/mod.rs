//! The parts of `plan`'s state that depend on time. Each is a plain value that gets the time as an
//! argument.

mod reregistration;
mod snapshots;
mod taint_timers;
mod vendors;
mod withdrawals;

pub use reregistration::Reregistration;
pub use snapshots::Snapshots;
pub use taint_timers::TaintTimers;
pub use vendors::{SocketId, VendorDaemonSet, VendorReading, VendorRequest, Vendors};
pub use withdrawals::{ClaimList, Withdrawals};
