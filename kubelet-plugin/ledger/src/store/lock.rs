//! File locks that are shared with other instances of the agent.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::error::{LedgerError, Result, failed};

/// Takes an exclusive lock on the file, which is created if need be. Dropping the result unlocks.
///
/// This blocks for up to `deadline`. It polls, so that a frozen instance that holds the lock costs
/// an error, and not one of our threads for each attempt.
pub fn lock_file(path: &Path, deadline: Duration) -> Result<File> {
    // Truncating the file would add a change to the file system's next sync.
    let lock =
        File::options().create(true).append(true).open(path).map_err(failed("open", path))?;
    let started = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(cause)) => return Err(failed("lock", path)(cause)),
            Err(TryLockError::WouldBlock) if started.elapsed() > deadline => {
                return Err(LedgerError::Busy { path: path.into(), waited: deadline });
            }
            Err(TryLockError::WouldBlock) => {
                sleep(Duration::from_micros(100) + started.elapsed() / 16)
            }
        }
    }
}
