//! The agent's Prometheus metrics. A scrape reads only what is in memory.
//!
//! Every caller gets the metrics of the agent itself. Those of devices and tenants need the token,
//! and only the leader exports them, so that nothing is counted twice during a rolling update.
//!
//! Each scrape turns the devices' statuses into [`rows`]. From those, [`devices`], [`shares`],
//! [`usage`] and [`signals`] add their series to a new [`page`], and [`accounts`] adds its
//! counters.

mod accounts;
mod devices;
mod exporter;
mod page;
mod pods;
mod rows;
mod shares;
mod signals;
mod slice_writes;
#[cfg(test)]
mod tests;
mod usage;

pub use accounts::Accounts;
pub use exporter::{Exporter, render};
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
pub use slice_writes::timing_slice_writes;
