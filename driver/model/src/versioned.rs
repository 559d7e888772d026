//! A JSON state file whose field `version` gives the version of its format.
//!
//! Old and new agents run side by side during an upgrade or a rollback, so a reader must tell a
//! file that is too new from one that is damaged. A newer file is neither used nor changed. What
//! becomes of a damaged one is the caller's choice, because it depends on what the file protects.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::durable;

/// Why the content of a state file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// A later release wrote the file, in this version of the format.
    #[error("a later release wrote it, as version {0}")]
    Newer(u64),
    /// The file is not the JSON that its version calls for, or it states no version.
    #[error(transparent)]
    Damaged(#[from] serde_json::Error),
}

/// Why a state file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file system failed, which says nothing about the content.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file was read, and its content cannot be used.
    #[error(transparent)]
    Format(#[from] FormatError),
}

/// Checks that `content` states a version no later than `supported`.
///
/// This is for a caller that reads the bytes itself, for example to verify a checksum first.
pub fn check(content: &[u8], supported: u64) -> Result<(), FormatError> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    match serde_json::from_slice(content)? {
        Header { version } if version > supported => Err(FormatError::Newer(version)),
        Header { .. } => Ok(()),
    }
}

/// One state file. Every method that touches the file blocks.
#[derive(Clone, Debug)]
pub struct File {
    path: PathBuf,
    supported: u64,
}

impl File {
    /// The file at `path`, for a reader that understands versions up to `supported`.
    pub fn new(path: PathBuf, supported: u64) -> Self {
        Self { path, supported }
    }

    /// Where the file is, whether or not it exists.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the state. Returns `None` if there is no file.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, ReadError> {
        let content = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            content => content?,
        };
        check(&content, self.supported)?;
        Ok(Some(serde_json::from_slice(&content).map_err(FormatError::Damaged)?))
    }

    /// Fails if the file is newer, or if it cannot be read and so might be.
    pub fn check_replaceable(&self) -> Result<(), ReadError> {
        match self.read::<serde::de::IgnoredAny>() {
            Ok(_) | Err(ReadError::Format(FormatError::Damaged(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Replaces the file with `state`, which must have the field `version`.
    ///
    /// The new content is durable when this returns, and a crash leaves the old content or the new.
    pub fn write(&self, state: &impl Serialize) -> io::Result<()> {
        durable::write(&self.path, &serde_json::to_vec(state)?)
    }

    /// Removes the file, if there is one. The removal is durable when this returns.
    pub fn remove(&self) -> io::Result<()> {
        durable::remove(&self.path).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct State {
        version: u64,
        count: u32,
    }

    #[test]
    fn a_state_is_read_back_until_it_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let file = File::new(dir.path().join("new/state.json"), 2);
        let state = State { version: 1, count: 7 };
        file.write(&state).unwrap();
        assert_eq!(fs::read(file.path()).unwrap(), br#"{"version":1,"count":7}"#);
        assert_eq!(file.read().unwrap(), Some(state));
        file.remove().unwrap();
        assert_eq!(file.read::<State>().unwrap(), None);
    }

    #[test]
    fn a_newer_file_is_told_apart_from_a_damaged_one() {
        let dir = tempfile::tempdir().unwrap();
        let file = File::new(dir.path().join("state.json"), 1);
        for damaged in ["", r#"{"vers"#, r#"{"count":7}"#, r#"{"version":1,"count":"x"}"#] {
            fs::write(file.path(), damaged).unwrap();
            let read = file.read::<State>();
            assert!(matches!(read, Err(ReadError::Format(FormatError::Damaged(_)))), "{damaged}");
            assert!(file.check_replaceable().is_ok(), "{damaged}");
        }
        fs::write(file.path(), r#"{"version":2,"count":"x"}"#).unwrap();
        assert!(matches!(file.read::<State>(), Err(ReadError::Format(FormatError::Newer(2)))));
        assert!(file.check_replaceable().is_err());
    }
}
