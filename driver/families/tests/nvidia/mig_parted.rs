//! What a `mig-parted` file and its node label make of NVIDIA GPUs.

use polydra_sim::nvidia::{Gpu, Instance};
use polydra_sim::pci;

use super::with_gpus;
use crate::*;

const DUE: &str = "will change its layout";
const HALVES: [Instance; 2] = [("3g.40gb", 1, 0, 40448), ("3g.40gb", 2, 0, 40448)];
const FILE: &str = r#"settings:
  nvidia:
    migPartedConfig: |
      version: v1
      mig-configs:
        off-all: [{devices: all, mig-enabled: false}]
        empty: [{devices: all, mig-enabled: true, mig-devices: {}}]
        halves: [{devices: all, mig-enabled: true, mig-devices: {"3g.40gb": 2}}]
        half: [{devices: all, mig-enabled: true, mig-devices: {"3g.40gb": 1}}]
        thirds: [{devices: all, mig-enabled: true, mig-devices: {"3g.40gb": 3}}]
        partial: [{devices: all, mig-enabled: true, mig-devices: {"1c.3g.40gb": 1}}]
        second:
          - {devices: all, mig-enabled: true, mig-devices: {"7g.80gb": 1}}
          - {devices: [0, 9], mig-enabled: false}
        last: [{devices: [2], mig-enabled: true, mig-devices: {"7g.80gb": 1}}]
        a100:
          - device-filter: "0x20B210DE"
            devices: all
            mig-enabled: true
            mig-devices: {"7g.80gb": 1}
        board:
          - device-filter: ["0x233010DE:0x16C110DE"]
            devices: all
            mig-enabled: true
            mig-devices: {"7g.80gb": 1}"#;

/// Each problem, after the bus of its GPU. It also checks that the node serves what it would
/// without the file.
fn problems(tree: &Tree, entry: &str, rules: &str) -> Vec<String> {
    let labels = format!("--node-labels=nvidia.com/mig.config={entry}");
    let found = Found::at(tree.root(), &[&config(tree, &format!("{FILE}\n{rules}")), &labels]);
    assert_eq!(found.names(), Found::on(tree).names());
    let line = |problem: &Value| {
        let bus = problem["device"].as_str().and_then(|name| name.split('-').nth(2));
        format!("{} {}", bus.unwrap_or("--"), problem["message"].as_str().unwrap())
    };
    found.0["problems"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn assert_problems(tree: &Tree, entry: &str, rules: &str, expected: &[(&str, &str)]) {
    let problems = problems(tree, entry, rules);
    let fits = |(problem, (bus, part)): (&String, &(&str, &str))| {
        problem.starts_with(bus) && problem.contains(part)
    };
    let is_same = problems.len() == expected.len() && problems.iter().zip(expected).all(fits);
    assert!(is_same, "{entry}: {problems:#?}");
}

#[test]
fn the_last_item_that_covers_a_gpu_decides_unless_a_rule_does() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 2), Gpu::h100(2, 1), Gpu::l4(3, 0)]);
    let keep_first = "partitions: [{devices: {name: nvidia-0000-01-00-0}, onDemand: false}]";
    assert_problems(&tree, "halves", "", &[("01", DUE), ("02", DUE)]);
    assert_problems(&tree, "halves", keep_first, &[("02", DUE)]);
    assert_problems(&tree, "halves", "partitions: [{devices: {model: h100}, onDemand: true}]", &[]);
    assert_problems(&tree, "second", "", &[("02", DUE)]);
    assert_problems(&tree, "last", "", &[("03", "does not support MIG")]);
    assert_problems(&tree, "a100", "", &[]);

    let board = |id| [("subsystem_vendor", "0x10de"), ("subsystem_device", id)];
    tree.facts(&pci::dir(1), &board("0x16c1")).unwrap();
    assert_problems(&tree, "board", "", &[("02", "subsystem ID cannot be read"), ("01", DUE)]);
    tree.facts(&pci::dir(2), &board("0x16c0")).unwrap();
    assert_problems(&tree, "board", "", &[("01", DUE)]);
}

#[test]
fn an_entry_that_cannot_be_applied_is_told_the_choices() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    for (entry, bus, problem) in [
        ("nonsense", "--", "the entries are a100, board, empty, half, halves, "),
        ("thirds", "01", "does not fit; its profiles are 1g.10gb (up to 7"),
        ("partial", "01", "it can make 1g.10gb, "),
        ("empty", "01", "`onDemand: true`"),
    ] {
        assert_problems(&tree, entry, "", &[(bus, problem)]);
    }
    let (_dir, tree) = with_gpus(&[Gpu::a100(1, 0, None)]);
    assert_problems(&tree, "a100", "", &[("01", "needs a reset to enter MIG mode")]);
}

#[test]
fn the_managers_instances_are_kept() {
    let (_dir, tree) = with_gpus(&[Gpu { mig: Some(HALVES.into()), ..Gpu::h100(1, 0) }]);
    assert_problems(&tree, "halves", "", &[]);
    assert_problems(&tree, "empty", "", &[]);
    assert_problems(&tree, "half", "", &[("01", "will not destroy: 3g.40gb; remove")]);
    assert_problems(&tree, "off-all", "", &[("01", "-mig 0`")]);
}

#[test]
fn a_running_manager_is_not_fought_with() {
    let (_dir, tree) = with_gpus(&[Gpu::h100(1, 0)]);
    let label = |value| format!("halves,nvidia.com/gpu.deploy.mig-manager={value}");
    assert_problems(&tree, &label("true"), "", &[("--", "set that to false")]);
    assert_problems(&tree, &label("false"), "", &[("01", DUE)]);
    for (capabilities, expected) in
        [("00000000a80425fb", ("01", DUE)), ("000001ffffffffff", ("--", "runs as process 70"))]
    {
        let status = format!("Name:\tnvidia-mig-mana\nCapEff:\t{capabilities}");
        tree.facts("proc/70", &[("comm", "nvidia-mig-mana"), ("status", &status)]).unwrap();
        assert_problems(&tree, "halves", "", &[expected]);
    }
}
