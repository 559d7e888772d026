//! Finds the host's processes that have a device's nodes open.

use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use crate::HostError;
use crate::host::{Host, link_name, numbered};

/// The file name of the agent's program, which its helper processes share.
pub const AGENT: &str = "polydra-node";
/// Linux gives this error for the files of a process that is ending.
const NO_SUCH_PROCESS: i32 = 3;

/// A process that has a device node open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its ID on the host.
    pub process: u32,
    /// The file name of its program.
    pub program: String,
    /// The device number of the node.
    pub number: u64,
}

/// Each process that has a character device with one of these numbers open, and an error for each
/// process that cannot be looked at.
pub fn users(host: &Host, numbers: &[u64]) -> Vec<Result<User, HostError>> {
    let user = |process| {
        let dir = host.path(format!("/proc/{process}"));
        match open_number(&dir, numbers) {
            Ok(number) => number.map(|number| {
                let program = link_name(&dir.join("exe")).unwrap_or_default();
                Ok(User { process, program: program.trim_end_matches(" (deleted)").into(), number })
            }),
            Err(cause) if has_gone(&cause) => None,
            Err(cause) => {
                Some(Err(HostError::new(format!("cannot read process {process}'s files: {cause}"))))
            }
        }
    };
    numbered(&host.path("/proc"), "").into_iter().filter_map(user).collect()
}

fn has_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(NO_SUCH_PROCESS)
}

fn open_number(process: &Path, numbers: &[u64]) -> io::Result<Option<u64>> {
    let number_of = |descriptor: &Path| -> io::Result<_> {
        // Only a path under `dev` is looked at more closely, because a file on a lost server would
        // block.
        if !descriptor.read_link()?.iter().any(|part| part == "dev") {
            return Ok(None);
        }
        let file = descriptor.metadata()?;
        Ok(file.file_type().is_char_device().then(|| file.rdev()))
    };
    for entry in process.join("fd").read_dir()? {
        match number_of(&entry?.path()) {
            Ok(Some(number)) if numbers.contains(&number) => return Ok(Some(number)),
            Err(error) if !has_gone(&error) => return Err(error),
            Ok(_) | Err(_) => {}
        }
    }
    Ok(None)
}
