//! A GPU's journal entry, which exists from before we enable its virtual functions until we have
//! disabled them. The field names are a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The boot in which we last enabled any. Sysfs does not say who did, so functions that exist
    /// in a later boot are someone else's.
    pub boot: String,
    /// The layout that has been made. It outlasts a reboot, which the functions do not.
    pub functions: Vec<Made>,
    /// The number of functions to which a change has begun.
    pub next: Option<usize>,
}

/// What is needed to offer a virtual function while it is being made again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    pub address: String,
    pub memory_bytes: Option<u64>,
    /// Its ID in the device-plugin API.
    pub listed_as: Option<String>,
}

impl Entry {
    /// How many functions our layout has, given that `count` are enabled now. It is `None` if
    /// someone else enabled those.
    pub fn laid_out(&self, count: usize, boot: &str) -> Option<usize> {
        match (count, self.next) {
            (0, Some(_)) => Some(0),
            (0, None) => Some(self.functions.len()),
            _ if self.boot != boot => None,
            _ => (count == self.functions.len() || Some(count) == self.next).then_some(count),
        }
    }
}
