//! Drives a cluster that `hack/cluster` started, for the suite and the long runs.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is a failed test"
)]
#![allow(
    clippy::expect_used,
    clippy::new_without_default,
    reason = "as above; and a case is no default value"
)]

mod case;
pub mod churn;
mod cli;
mod cluster;
mod extended;
mod gates;
mod image;
mod manifests;
mod node;
mod objects;
mod observer;
pub mod vendor;

pub use case::Case;
pub use cli::*;
pub use cluster::*;
pub use extended::*;
pub use gates::{MINOR, with_gates};
pub use image::load_image;
pub use manifests::*;
pub use node::{AMD, NVIDIA, Node};
pub use objects::*;
pub use observer::Observer;
pub use serde_json::{Value, json};
