//! The counters of the vendors' error codes.

use super::page::{Page, labels};
use super::rows::Row;
use crate::state::signals;

/// Adds the counters of each device that the node still lists, as a whole or as partitions.
pub fn add(page: &mut Page, rows: &[Row]) {
    let mut series = Vec::new();
    for (device, counts) in signals::counts() {
        let row = rows.iter().find(|row| row.name() == device || row.physical() == device);
        let Some(row) = row else { continue };
        let device_labels = row.labels_as(&device);
        for (code, count) in &counts {
            series.push((labels(&device_labels, [("code", code)]), *count as f64));
        }
    }
    page.counter("polydra_device_signals", "Health signals, by the vendor's code", series);
}
