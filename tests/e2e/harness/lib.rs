//! Drives a cluster that `hack/cluster` started, for the suite and the long runs.
//!
//! The cluster has two nodes with simulated hardware, [`NVIDIA`] and [`AMD`]. A test makes a
//! [`Case`], creates objects through it, and waits with [`wait_for`] for what should follow. Every
//! command goes through `hack/cluster`. A function panics on failure, unless its name starts with
//! `try_`.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is a failed test"
)]
#![allow(clippy::new_without_default, reason = "making a case changes the cluster")]

mod agent;
mod case;
pub mod churn;
mod cli;
mod cluster;
mod extended;
mod gates;
mod image;
mod install;
mod kubelet_calls;
mod limits;
mod node;
mod objects;
mod observer;
pub mod vendor;
mod wait;

pub use case::{Case, TPU_POOL};
pub use cli::*;
pub use cluster::*;
pub use extended::*;
pub use gates::{MINOR, with_gates};
pub use image::{load_image, load_image_as};
pub use install::*;
pub use limits::*;
pub use node::{AMD, NVIDIA, Node};
pub use objects::*;
pub use observer::Observer;
pub use serde_json::{Value, json};
pub use wait::*;
