//! Measures what the devices are doing.
//!
//! Only the leader reads the devices. It does so seldom while the node is idle, often while a
//! device is in use, and whenever a caller asks for fresh readings.
//!
//! ```text
//! inventory, holders ─► sampler ─┬─► cache ─► /telemetry, /metrics
//!                                └─► activity ─► AcceleratorNode
//! ```

mod activity;
mod cache;
mod handle;
mod sampler;
#[cfg(test)]
mod tests;

pub use handle::Telemetry;
