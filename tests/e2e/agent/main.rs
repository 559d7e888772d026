//! The real agent, called on its socket as a kubelet would, beside a mock API server. It starts in a
//! moment, so these tests can kill it dozens of times.

#![cfg(test)]

mod api;
mod bench;
mod crashes;
mod host;
mod ownership;
mod races;
mod reallocation;
mod serving;
mod telemetry;
