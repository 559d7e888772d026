//! What the agent does so that a tenant cannot read what the last one left in a device.

mod crashes;
mod neuron;

use std::fs;
use std::path::PathBuf;

use polydra_sim::{amd, nvidia, pci};
use polydra_test_support::ApiServer;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use crate::node::*;

const ONE_TENANT: &str = "health: [{ignore: [memory-not-cleared]}]";
const AMD: &str = "amd-0000-05-00-0";

/// A node with one MI300X, and the file that keeps each request to run its cleaner shader.
fn with_amd(partitions: u32) -> (SimulatedNode, PathBuf) {
    let node = SimulatedNode::new(&[h100()], "");
    amd::install(&node.tree, &[amd::Gpu { partitions, ..amd::Gpu::mi300x(5) }], 0).unwrap();
    let shader = node.tree.path(pci::dir(5)).join("run_cleaner_shader");
    fs::write(&shader, "").unwrap();
    (node, shader)
}

#[test]
fn an_uncleared_gpu_stays_with_its_holder_and_goes_to_no_other_claim() {
    let api = ApiServer::new();
    let mut node = SimulatedNode::in_cluster(&api, &[h100()], "");
    node.start(None);
    let holder = node.hold(GPU);
    node.stop();
    nvidia::set_parameters(&node.tree, &[("InitializeSystemMemoryAllocations", "0")]).unwrap();
    fs::remove_dir_all(node.path("cdi")).unwrap();
    node.start(None);
    assert_eq!(node.prepare(&holder), Outcome::Done);
    assert!(node.spec(&holder).is_some());
    assert_eq!(node.unprepare(&holder), Outcome::Done);

    let tolerant = node.claim(GPU, json!({}));
    api.edit("resourceclaims", &format!("default/{tolerant}"), |claim| {
        let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
        result["tolerations"] = json!([{"operator": "Exists"}]);
    });
    let Outcome::Refused(cause) = node.prepare(&tolerant) else { panic!() };
    assert!(cause.contains("NVreg_InitializeSystemMemoryAllocations=1"), "{cause}");

    node.stop();
    node.configure(ONE_TENANT);
    node.start(None);
    node.hold(GPU);
}

#[test]
fn a_partition_is_cleared_for_each_new_holder_and_never_under_one() {
    let (mut node, shader) = with_amd(2);
    let runs = || fs::read_to_string(&shader).unwrap().replace('\n', "");
    node.start(None);
    let first = node.hold(&format!("{AMD}--dpx-0"));
    assert_eq!(runs(), "01");
    let second = node.hold(&format!("{AMD}--dpx-1"));
    assert_eq!(runs(), "011");
    assert_eq!(node.prepare(&first), Outcome::Done);
    node.refusal_of(&format!("{AMD}--dpx-0"));
    assert_eq!(node.unprepare(&second), Outcome::Done);
    assert_eq!(runs(), "011");
    node.hold(&format!("{AMD}--dpx-1"));
    assert_eq!(runs(), "0111");
}

#[test]
fn a_gpu_is_not_given_out_until_it_is_cleared_even_across_a_crash() {
    let (mut node, shader) = with_amd(1);
    // Opening a pipe that nobody reads blocks, as the write does while the shader runs.
    fs::remove_file(&shader).unwrap();
    mknodat(CWD, &shader, FileType::Fifo, Mode::RWXU, 0).unwrap();
    node.start(None);
    node.hold(GPU);
    let claim = node.claim(AMD, json!({}));
    let call = node.begin_prepare(&claim);
    let lock = node.plugin_path(&format!("hardware-locks/{AMD}"));
    wait_until("the clearing to begin", || lock.exists());
    call.abort();
    node.stop();
    assert!(!node.record(&claim).exists() && node.spec(&claim).is_none());

    fs::remove_file(&shader).unwrap();
    fs::create_dir(&shader).unwrap();
    node.start(None);
    assert!(node.refusal_of(AMD).contains("cannot clear what its last holder left"));
    fs::remove_dir(&shader).unwrap();
    fs::write(&shader, "").unwrap();
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(fs::read_to_string(&shader).unwrap(), "0\n");

    assert_eq!(node.unprepare(&claim), Outcome::Done);
    node.stop();
    node.configure(ONE_TENANT);
    node.start(None);
    node.hold(AMD);
    assert_eq!(fs::read_to_string(&shader).unwrap(), "0\n");
}
