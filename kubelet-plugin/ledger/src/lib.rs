//! The ledger says who holds each device of a node, whichever kubelet API gave the device out.
//!
//! Each [holder](HolderId) has one [`Record`], which is one file. Every live instance of the agent
//! shares these files under one file lock:
//!
//! ```text
//! PLUGIN_DIR/serialize.lock          the lock
//! PLUGIN_DIR/ledger/format           the format's version
//! PLUGIN_DIR/ledger/UID.json         a record
//! PLUGIN_DIR/ledger/released/UID     a tombstone: the holder was released, and its record not lost
//! PLUGIN_DIR/ledger/damaged/UID.N    a damaged record, kept for an administrator to inspect
//! ```
//!
//! An operation takes the lock with [`Ledger::lock`], which reads the records that have changed,
//! and then acts through [`Locked`]. The slow parts, building a CDI spec and syncing a record to
//! disk, happen outside the lock. [`Locked::commit`] refuses a record that has a [`Conflict`] with
//! another.
//!
//! A record is written before its CDI spec, and becomes a tombstone after the spec is removed. So
//! if a spec or the kubelet knows a claim that has neither a record nor a tombstone, the record was
//! lost. The ledger rebuilds it from those two sources, which it reaches through [`SpecStore`] and
//! [`PreparedClaims`].
//!
//! Records, [CDI device names](cdi_name) and [replica IDs](replicas) are stored on nodes, by us or
//! by the kubelet. Every later release must read them.

#![deny(missing_docs)]

pub mod cdi_name;
mod conflict;
mod error;
mod holder;
mod record;
pub mod replicas;
mod slots;
mod sources;
mod store;

pub use conflict::{Conflict, SlotsOf};
pub use error::LedgerError;
pub use holder::{HolderId, HolderKind, digest, is_uid};
pub use record::{AllocatedDevice, Allocation, Grant, GrantedChannel, Record};
pub use slots::Slots;
pub use sources::{PreparedClaims, SpecStore, WritableSpec};
pub use store::{Holders, Ledger, Locked, Staged, lock_file, read_records, records_dir};
