//! The files that count each hardware block's errors.

use std::path::PathBuf;

use polydra_model::host::{entry_names, field};
use polydra_model::pci::Function;

pub const MEMORY: &str = "umc";

pub struct Counter {
    pub block: String,
    pub file: PathBuf,
}

pub fn dir(function: &Function) -> PathBuf {
    function.dir.join("ras")
}

/// A block's file is `aca_BLOCK` where the driver uses the Accelerator Check Architecture, as it
/// does from the MI300 on, and otherwise `BLOCK_err_count`. Both have the same lines.
pub fn counters(function: &Function) -> Vec<Counter> {
    let dir = dir(function);
    let counter = |name: String| {
        let block = name.strip_suffix("_err_count").or_else(|| name.strip_prefix("aca_"))?;
        Some(Counter { block: block.to_owned(), file: dir.join(&name) })
    };
    entry_names(&dir).into_iter().filter_map(counter).collect()
}

/// The count of one kind in a counter's text: `ce` corrected, `ue` uncorrectable or `de` deferred.
pub fn count(text: &str, kind: &str) -> Option<u64> {
    field(text, kind, ':')?.parse().ok()
}
