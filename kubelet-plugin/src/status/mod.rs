//! Tells people and other programs what the node has and does.

pub mod http;
pub mod metrics;
pub mod report;
pub mod telemetry;
pub mod token;
