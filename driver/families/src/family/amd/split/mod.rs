//! Splits a GPU by switching its compute mode, for a fixed layout or on demand.
//!
//! All partitions of a GPU come and go together, so a GPU has one mode while any part of it is
//! held. The memory mode is never changed, because that takes a reload of the driver.

mod arrange;
mod entry;
mod modes;
mod offer;
mod parts;

use std::collections::BTreeSet;

use super::driver::NAME;
use crate::common::Shared;
use crate::common::changes::Changes;
pub use offer::Form;

pub struct Splitter {
    pub changes: Changes,
    /// The GPUs that the config split on demand at the last discovery.
    on_demand: Shared<BTreeSet<String>>,
}

impl Default for Splitter {
    fn default() -> Self {
        Self { changes: Changes::new(NAME), on_demand: Shared::default() }
    }
}
