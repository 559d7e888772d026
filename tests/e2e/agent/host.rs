//! What the agent does to a host that has had no container toolkit, and what it finds there.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use rustix::fs::{major, minor};
use serde_json::json;

use crate::node::*;

/// The host's `modprobe`. As the kernel does, it lists the module's major and makes no node.
const MODPROBE: &str = r#"#include <stdio.h>
#include <string.h>
int main(int count, char **words) {
    if (count != 2 || strcmp(words[1], "nvidia-uvm")) return 1;
    return fputs("123 nvidia-uvm\n", fopen("/proc/devices", "a")) < 0;
}"#;

fn with_real_nodes() -> Option<SimulatedNode> {
    let node = SimulatedNode::new(&[h100()], "");
    if !node.tree.has_real_nodes() {
        polydra_sim::skipped("making device nodes needs root");
    }
    node.tree.has_real_nodes().then_some(node)
}

/// The major, minor and mode of a file in the host's /dev.
fn number(node: &SimulatedNode, name: &str) -> Option<(u32, u32, u32)> {
    let file = node.tree.path("dev").join(name).metadata().ok()?;
    Some((major(file.rdev()), minor(file.rdev()), file.mode() & 0o777))
}

#[test]
fn after_a_boot_the_agent_loads_nvidia_uvm_and_makes_its_nodes() {
    let Some(mut node) = with_real_nodes() else { return };
    let tree = &node.tree;
    tree.write("proc/devices", "Character devices:\n195 nvidia\n").unwrap();
    tree.write("proc/driver/nvidia/params", "DeviceFileMode: 432\n").unwrap();
    tree.remove("dev/nvidia-uvm").unwrap();
    // This node is left from an earlier load of the module, under another major.
    assert_ne!(number(&node, "nvidia-uvm-tools").unwrap().0, 123);
    tree.write("sbin/modprobe.c", MODPROBE).unwrap();
    let mut compile = Command::new("cc");
    compile.args(["-static", "-o", "modprobe", "modprobe.c"]).current_dir(tree.path("sbin"));
    assert!(compile.status().unwrap().success());

    node.start(None);
    node.hold(GPU);
    let made = ["nvidia-uvm", "nvidia-uvm-tools"].map(|name| number(&node, name));
    assert_eq!(made, [Some((123, 0, 0o660)), Some((123, 1, 0o660))]);
}

/// A `noexec` mount refuses in the same way as a file's mode does.
#[test]
fn a_claim_that_needs_the_hook_is_refused_where_the_hook_cannot_run() {
    let Some(mut node) = with_real_nodes() else { return };
    node.start(None);
    let first = node.hold(GPU);
    assert_eq!(node.unprepare(&first), Outcome::Done);
    fs::set_permissions(node.hook(), fs::Permissions::from_mode(0o644)).unwrap();

    let Outcome::Refused(cause) = node.prepare(&node.claim(GPU, json!({}))) else { panic!() };
    assert!(cause.contains("cannot be run") && cause.contains("noexec"), "{cause}");
}
