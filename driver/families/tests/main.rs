//! The families on simulated hosts, and on captures of real ones. Run them with
//! `cargo test --test families`.
//!
//! Each family has a file or a folder. The folder `all` has what is checked across families.
//! A test builds a host with `polydra_sim`, and then either runs `polydra discover` on it
//! ([`Found`]), or calls the family in this process ([`served::Served`]).

#![cfg(test)]

mod all;
mod amd;
mod cpu;
mod custom;
mod gaudi;
mod harness;
mod intel_gpu;
mod jetson;
mod neuron;
mod npu;
mod nvidia;
mod splits;
mod tpu;

use std::path::Path;
use std::process::Command;

use harness::discover::*;
use harness::served;
use polydra_sim::Tree;
use serde_json::Value;
use tempfile::TempDir;
