//! Why an operation on the ledger fails.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::JoinError;

use crate::conflict::Conflict;

pub type Result<T, E = LedgerError> = std::result::Result<T, E>;

/// Why an operation on the ledger failed. A retry can help with all but [`Newer`](Self::Newer).
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// Another holder is in the way. Nothing is wrong with the ledger.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// A later release has written to the ledger, so this release neither uses nor changes it.
    #[error(
        "{} is in format {version}, from a newer Polydra; this version will not change the \
         ledger, so upgrade the agent",
        path.display()
    )]
    Newer {
        /// The file that is in the newer format.
        path: PathBuf,
        /// The version of that format.
        version: u64,
    },
    /// Another process did not give up a lock in time.
    #[error("another process has held {} for {waited:?}", path.display())]
    Busy {
        /// The lock file.
        path: PathBuf,
        /// How long this process waited.
        waited: Duration,
    },
    /// The file system failed.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was being done, as a verb that takes the path as its object.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The file system's error.
        cause: io::Error,
    },
    /// The caller was cancelled while it waited for the lock, so nothing was done.
    #[error("the caller stopped waiting")]
    Abandoned,
    /// The thread that worked on the ledger panicked.
    #[error(transparent)]
    Panicked(#[from] JoinError),
}

/// Makes the argument of `map_err` for a failed file operation.
pub fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> LedgerError {
    let path = path.to_owned();
    move |cause| LedgerError::Io { action, path, cause }
}
