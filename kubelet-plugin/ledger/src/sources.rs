//! What the ledger needs from outside: the CDI specs that it keeps in step with its records, and
//! the kubelet's list of prepared claims. A lost record is rebuilt from these two.
//!
//! Every method may block. The ledger changes specs only while it holds its lock.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::record::{Grant, Record};

/// A holder's CDI spec that is ready to be written.
pub trait WritableSpec {
    /// Atomically makes the file at `path` this spec, and returns whether that changed anything.
    ///
    /// The file need not be durable, since it can be built again from the record. Device metadata
    /// files are written and mounted only if `with_metadata` is true.
    fn write(&self, path: &Path, with_metadata: bool) -> io::Result<bool>;
}

/// The CDI specs of the holders, by the UIDs of their records. A reboot may remove them all.
pub trait SpecStore: Send + Sync {
    /// Where the holder's spec is, or would be.
    fn path(&self, uid: &str) -> PathBuf;

    /// Removes the spec and the files beside it, and returns whether there was a spec.
    ///
    /// The removal must be durable, since a spec that came back after a crash would count as a sign
    /// of a lost record.
    fn remove(&self, uid: &str) -> io::Result<bool>;

    /// The holders that have a spec.
    fn uids(&self) -> Vec<String>;

    /// The holders that have any file, be it only a metadata file or a half-written spec.
    fn uids_with_files(&self) -> BTreeSet<String>;

    /// Whether the holder's containers get a device metadata file.
    fn has_metadata(&self, uid: &str) -> bool;

    /// What the [names](crate::cdi_name) in the holder's spec say it holds. A holder without a spec
    /// has no grants, and a spec that cannot be read is an error.
    fn grants(&self, uid: &str) -> io::Result<Vec<Grant>>;
}

/// The kubelet's own list of the claims that it has prepared. It outlasts a reboot.
pub trait PreparedClaims: Send + Sync {
    /// The claims that have devices of ours, by UID, with as much of their records as the kubelet
    /// knows. A kubelet that has stored no list has no claims, and an unreadable list is an error.
    fn claims(&self) -> io::Result<BTreeMap<String, Record>>;
}
