//! Splits a GPU into a fixed number of SR-IOV virtual functions.
//!
//! The kernel changes that number only by way of 0, which ends every function. So there are
//! layouts, and nothing on demand.

mod arrange;
mod entry;
mod offer;
mod sriov;

use super::driver::NAME;
use crate::common::changes::Changes;
pub use sriov::{PROFILE, virtual_functions};

pub struct Splitter {
    pub changes: Changes,
}

impl Default for Splitter {
    fn default() -> Self {
        Self { changes: Changes::new(NAME) }
    }
}
