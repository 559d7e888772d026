//! What a container is made of, and what is to be checked in it. It is passed to the container's
//! process as JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::verify::inspect::Inspection;

/// A bind mount.
#[derive(Serialize, Deserialize)]
pub struct Bind {
    /// The file or directory, as this process sees it.
    pub source: PathBuf,
    /// Its path in the container.
    pub destination: PathBuf,
    pub writable: bool,
}

impl Bind {
    pub fn read_only(source: PathBuf, destination: impl Into<PathBuf>) -> Self {
        Self { source, destination: destination.into(), writable: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub binds: Vec<Bind>,
    pub env: BTreeMap<String, String>,
    /// Directories to search for libraries, after those of the image.
    pub library_path: Vec<PathBuf>,
    /// The arguments of each call of the hook.
    pub hook_calls: Vec<Vec<String>>,
    /// The checks. This also lists the device nodes that the container gets.
    pub inspection: Inspection,
}
