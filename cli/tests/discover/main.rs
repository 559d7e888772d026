//! The output and flags of `polydra discover`, and `polydra capture`. What each family finds is
//! tested in `driver/families/tests`, whose harness these tests share.

#![cfg(test)]

#[allow(dead_code, reason = "the families' tests use the rest")]
#[path = "../../../driver/families/tests/harness/mod.rs"]
mod harness;
mod output;
mod replay;

use std::path::Path;
use std::process::Command;

use harness::discover::*;
use polydra_sim::Tree;
use serde_json::Value;
use tempfile::TempDir;
