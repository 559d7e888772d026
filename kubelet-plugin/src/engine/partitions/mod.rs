//! Keeps the partitions, the device-wide settings and the kernel driver of each device as the
//! ledger says.
//!
//! ```text
//! prepare, unprepare, background ─► the device's lock ─► ledger ─► DesiredState
//!                                                   ─► the family's Partitioning ─► its Journal
//! ```
//!
//! The desired state is worked out anew under the lock each time, so any caller may finish what
//! another left undone. The family writes its intent to the journal before it changes the hardware.

mod background;
mod desired;
mod hardware;
mod layouts;
mod reconciler;
mod withholding;

pub use reconciler::{PartitionError, Reconciler, journal, locks_dir};
pub use withholding::Withholding;
