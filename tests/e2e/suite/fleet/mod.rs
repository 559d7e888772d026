//! The commands and metrics that show a fleet.

mod commands;
mod explain;
mod explain_sample;
mod metrics;
