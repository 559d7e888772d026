//! What is checked across the families. `schema` covers every simulated profile by itself.

mod captures;
mod clearing;
mod labels;
mod listings;
pub mod schema;
mod shares;
mod stacks;
mod takeover;
mod telemetry;
