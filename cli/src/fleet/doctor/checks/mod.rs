//! The checks, one to a file. Each turns [`Facts`] into findings, and calls no API.

mod agents;
mod autoscalers;
mod cdi;
mod config;
mod devices;
mod gates;
mod problems;
mod resources;
mod scheduler;
mod slices;
mod vendor_plugins;
mod version;
mod writers;

use super::facts::Facts;
use super::finding::Finding;

/// The findings of every check, in the order in which they are printed.
pub fn run_all(facts: &Facts) -> Vec<Finding> {
    let checks = [
        version::check,
        gates::check,
        cdi::check,
        agents::check,
        devices::check,
        config::check,
        vendor_plugins::check,
        resources::check,
        autoscalers::check,
        slices::check,
        scheduler::check,
        writers::check,
    ];
    checks.into_iter().flat_map(|check| check(facts)).collect()
}
