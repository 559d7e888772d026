//! A character device's file.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its path in the container.
    pub path: PathBuf,
    /// Its major and minor numbers, as a `dev_t`.
    pub number: u64,
}
