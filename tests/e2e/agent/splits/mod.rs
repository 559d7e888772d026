//! AMD's compute modes and Intel's virtual functions, which the agent sets through sysfs.

mod crashes;
mod obstacles;

use polydra_sim::{Tree, amd, intel};
use polydra_test_support::{ApiServer, Reply};
use serde_json::json;

use crate::node::*;

const AMD_BUS: u8 = 0x05;
const AMD: &str = "amd-0000-05-00-0";
const INTEL: &str = "intel-gpu-0000-14-00-0";

fn mi300x() -> amd::Gpu {
    amd::Gpu::mi300x(AMD_BUS)
}

fn b60() -> intel::Gpu {
    intel::Gpu::b60(0x14)
}

fn layout(profiles: &str) -> String {
    format!("partitions: [{{layout: [{profiles}]}}]")
}

/// Replaces a node's hardware, and lets the simulated kernel answer its agent's writes.
fn with_hardware(mut node: SimulatedNode, install: impl FnOnce(&Tree)) -> SimulatedNode {
    node.tree = Tree::create(node.tree.root()).unwrap();
    node.preloads = true;
    install(&node.tree);
    node
}

fn install_amd(tree: &Tree) {
    amd::install_driver(tree, amd::NEW_DRIVER, &[mi300x()], 0).unwrap();
}

fn install_intel(tree: &Tree) {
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

fn mode(node: &SimulatedNode) -> String {
    amd::mode(&node.tree, AMD_BUS).unwrap()
}

fn vf_count(node: &SimulatedNode) -> u8 {
    b60().vf_count(&node.tree).unwrap()
}

fn has_entry(node: &SimulatedNode, device: &str) -> bool {
    node.plugin_path(&format!("hardware/{device}.json")).exists()
}

/// The minor numbers of the render nodes in a claim's CDI spec.
fn render_nodes(node: &SimulatedNode, uid: &str) -> Vec<u32> {
    let spec = node.spec(uid).unwrap().to_string();
    let rests = spec.split(r#""path":"/dev/dri/renderD"#).skip(1);
    rests.map(|rest| rest.split('"').next().unwrap().parse().unwrap()).collect()
}
