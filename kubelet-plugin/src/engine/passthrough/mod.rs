//! Lends a device to a virtual machine through [VFIO](polydra_model::vfio), and gives it back.
//!
//! ```text
//! lend:       write the loan ─► discovery closes the device ─► no process has it ─► bind to VFIO
//! give back:  no process has the group ─► bind to its own driver ─► discovery finds it
//!                                                                ─► remove the loan
//! ```
//!
//! The reconciler of [partitions](super::partitions) calls both under the device's lock, according
//! to the ledger. Each goes on from whatever state a crash left.

mod drivers;
mod lender;

pub use lender::Lender;
