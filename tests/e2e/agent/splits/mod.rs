//! AMD's compute modes and Intel's virtual functions, which the agent sets through sysfs.

mod crashes;
mod obstacles;
mod reboots;

use std::collections::BTreeSet;

use polydra_sim::{Tree, amd, intel};
use polydra_test_support::{ApiServer, Reply};
use serde_json::json;

use crate::node::*;

const AMD_BUS: u8 = 0x05;
pub const AMD: &str = "amd-0000-05-00-0";
pub const INTEL: &str = "intel-gpu-0000-14-00-0";
const ENOMEM: u8 = 12;

fn mi300x() -> amd::Gpu {
    amd::Gpu::mi300x(AMD_BUS)
}

fn b60() -> intel::Gpu {
    intel::Gpu::b60(0x14)
}

pub fn layout(profiles: &str) -> String {
    format!("partitions: [{{layout: [{profiles}]}}]")
}

/// Replaces a node's hardware, and lets the simulated kernel answer its agent's writes.
pub fn with_hardware(mut node: SimulatedNode, install: impl FnOnce(&Tree)) -> SimulatedNode {
    node.tree = Tree::create(node.tree.root()).unwrap();
    node.preloads = true;
    install(&node.tree);
    node
}

pub fn install_amd(tree: &Tree) {
    amd::install_driver(tree, amd::NEW_DRIVER, &[mi300x()], 0).unwrap();
}

pub fn install_intel(tree: &Tree) {
    b60().add(tree, 0).unwrap();
    b60().allow_vfs(tree, 1, 3).unwrap();
}

/// A node whose agent can write its status and its slices.
fn reporting(config: &str, install: impl FnOnce(&Tree)) -> (SimulatedNode, ApiServer) {
    let api = ApiServer::new();
    // No scheduler deallocates a claim here, so a listed one would hold up a layout for good.
    api.hook(|request| {
        let is_claim_list = request.is_list() && request.resource == "resourceclaims";
        is_claim_list.then(|| Reply::ok(json!({"metadata": {}, "items": []})))
    });
    (with_hardware(SimulatedNode::in_cluster(&api, &[], config), install), api)
}

pub fn mode(node: &SimulatedNode) -> String {
    amd::mode(&node.tree, AMD_BUS).unwrap()
}

pub fn vf_count(node: &SimulatedNode) -> u8 {
    b60().vf_count(&node.tree).unwrap()
}

pub fn has_entry(node: &SimulatedNode, device: &str) -> bool {
    node.plugin_path(&format!("hardware/{device}.json")).exists()
}

/// The minor numbers of the render nodes in a claim's CDI spec.
fn render_nodes(node: &SimulatedNode, uid: &str) -> Vec<u32> {
    let spec = node.spec(uid).unwrap().to_string();
    let rests = spec.split(r#""path":"/dev/dri/renderD"#).skip(1);
    rests.map(|rest| rest.split('"').next().unwrap().parse().unwrap()).collect()
}

pub fn reboot_amd(tree: &Tree) {
    amd::reboot(tree, &[mi300x()], 0).unwrap();
}

pub fn reboot_intel(tree: &Tree) {
    b60().reboot(tree).unwrap();
}

#[track_caller]
fn await_problem(api: &ApiServer, part: &str) {
    let problems =
        || api.get("acceleratornodes", NODE).unwrap_or_default()["status"]["problems"].to_string();
    wait_for(part, problems, |problems| problems.contains(part));
}

#[track_caller]
fn await_published(api: &ApiServer, expected: &[String]) {
    let names = || {
        let slices = api.list("resourceslices");
        let devices = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array());
        let names = devices.flatten().map(|device| device["name"].as_str().unwrap().to_owned());
        Vec::from_iter(BTreeSet::from_iter(names))
    };
    wait_for("the devices", names, |names| names == expected);
}

fn parts(device: &str, profile: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{device}--{profile}-{index}")).collect()
}

fn restart(node: &mut SimulatedNode, config: &str) {
    node.stop();
    node.configure(config);
    node.start(None);
    node.register();
}

/// Gives KFD a process whose device cgroup allows the GPU with this KFD node.
fn open_kfd(tree: &Tree, process: u32, node: u32) {
    let id = tree.path(format!("sys/class/kfd/kfd/topology/nodes/{node}/gpu_id"));
    let file = format!("vram_{}", std::fs::read_to_string(id).unwrap().trim());
    tree.facts(&format!("sys/class/kfd/kfd/proc/{process}"), &[(&file, "0")]).unwrap();
    tree.facts(&format!("proc/{process}"), &[("comm", "gpuagent")]).unwrap();
}
