//! The real agent beside a fake API server, called on its socket as a kubelet would call it. It
//! starts in a moment, so these tests can kill it dozens of times.

#![cfg(test)]

mod binding;
mod channels;
mod clearing;
mod crashes;
mod gpudirect;
mod host;
mod limits;
mod mps;
mod nics;
mod node;
mod ownership;
mod passthrough;
mod races;
mod reallocation;
mod resets;
mod serving;
mod splits;
mod telemetry;
