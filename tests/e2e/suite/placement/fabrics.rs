//! Two NVLink cliques among the H100s.

use std::collections::BTreeSet;

use polydra_sim::nvidia;

use crate::harness::*;

/// The H100s, of which every second one is in the same fabric. A scheduler that took them in their
/// order would therefore mix the two.
pub struct Fabrics(Vec<String>);

impl Fabrics {
    /// Gives the H100s their cliques, for the length of the test.
    pub fn of_four_each(case: &Case) -> Self {
        let mut gpus = NVIDIA.await_published(8);
        gpus.sort();
        let reading = |(index, gpu): (usize, &String)| {
            let bus = gpu.split('-').nth(2).unwrap();
            format!("{bus}:00.0 clique {}\n", index % 2 + 1)
        };
        let readings = String::from_iter(gpus.iter().enumerate().map(reading));
        // This is undone last, so it waits for the usual hardware to be published again.
        case.finally(|| drop(wait_for("no fabric", published_fabrics, BTreeSet::is_empty)));
        nvidia::set_readings(&case.hardware(NVIDIA), &readings).unwrap();
        wait_for("two fabrics", published_fabrics, |fabrics| fabrics.len() == 2);
        Self(gpus)
    }

    /// How many fabrics the H100s among these devices are in.
    pub fn count(&self, devices: impl IntoIterator<Item = String>) -> usize {
        let fabric = |device| Some(self.0.iter().position(|gpu| *gpu == device)? % 2);
        BTreeSet::from_iter(devices.into_iter().filter_map(fabric)).len()
    }
}

fn published_fabrics() -> BTreeSet<String> {
    let slices = NVIDIA.slices();
    let devices = slices.iter().flat_map(|slice| slice["spec"]["devices"].as_array()).flatten();
    devices
        .filter_map(|device| device["attributes"]["fabric"]["string"].as_str())
        .map(Into::into)
        .collect()
}
