//! Why the hook could not put a file into a container.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

/// The pod or its image already has something else where the hook would put a file.
#[derive(Debug, thiserror::Error)]
pub enum Taken {
    #[error("{} is on a volume, not in the image; refusing to change it", .0.display())]
    Volume(PathBuf),
    #[error("{} leads to nothing inside the image", .0.display())]
    Dangling(PathBuf),
    #[error("{} is another kind of file in the image", .0.display())]
    OtherKind(PathBuf),
}

/// A failed attempt to reach or change a path in the container.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error(transparent)]
    Taken(#[from] Taken),
    /// An action on one entry of a directory failed.
    #[error("cannot {action} {name}")]
    Entry { action: &'static str, name: String, source: Box<PathError> },
    /// Any other failure. The callers only show it.
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

impl PathError {
    /// Adds what was being done, and to which entry.
    pub fn during(self, action: &'static str, name: &str) -> Self {
        Self::Entry { action, name: name.into(), source: Box::new(self) }
    }

    /// Returns what is in the way, if that is why the attempt failed.
    pub fn taken(&self) -> Option<&Taken> {
        match self {
            Self::Taken(taken) => Some(taken),
            Self::Entry { source, .. } => source.taken(),
            Self::Other(_) => None,
        }
    }
}

impl From<Errno> for PathError {
    fn from(error: Errno) -> Self {
        Self::Other(error.into())
    }
}

impl From<io::Error> for PathError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.into())
    }
}

/// Turns a path that is [`Taken`] into `None`. The container then lacks that file, but still runs.
pub fn unless_taken<T>(outcome: Result<T, PathError>) -> Result<Option<T>, PathError> {
    match outcome {
        Err(error) if error.taken().is_some() => Ok(None),
        outcome => outcome.map(Some),
    }
}
