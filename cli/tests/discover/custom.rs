use polydra_sim::pci;
use serde_json::json;

use crate::*;

const ATTRIBUTES: &str = "attributes: {vendor: acme, kind: asic, model: 0100}";

fn declare(declarations: &[&str]) -> String {
    let entries: Vec<_> =
        declarations.iter().map(|fields| format!("{{{ATTRIBUTES}, {fields}}}")).collect();
    format!("settings: {{custom: [{}]}}", entries.join(", "))
}

#[test]
fn the_fpga_example_offers_both_cards_while_they_have_their_parts() {
    let (_dir, tree) = simulate("edge");
    let example = concat!("--config=", env!("CARGO_MANIFEST_DIR"), "/../examples/custom-fpga.yaml");
    let found = Found::at(tree.root(), &[example]);
    found.assert_no_problems();
    assert_eq!(found.names()[2..], ["custom-0000-3b-00-0", "custom-0000-af-00-0"]);
    found.assert_attributes(3, json!({"vendor": "intel", "kind": "fpga", "model": "d5005", "memoryGiB": 32, "resource.kubernetes.io/numaNode": 1}));

    tree.remove("dev/dfl-port.0").unwrap();
    assert_eq!(Found::at(tree.root(), &[example]).unhealthy(), [3]);
    tree.remove("usr/share/bitstreams").unwrap();
    Found::at(tree.root(), &[example]).assert_problem("cannot mount /usr/share/bitstreams");
}

#[test]
fn a_node_that_sysfs_does_not_explain_is_a_device_of_its_own() {
    let (_dir, tree) = empty_host();
    let long = "x".repeat(80);
    for name in ["apex_0", "apex_1", &format!("apex_{long}")] {
        tree.device_node(format!("dev/{name}"), (120, 0), None).unwrap();
    }
    tree.symlink("dev/apex_alias", "apex_0").unwrap();
    let found = Found::configured(&tree, &declare(&["match: {node: /dev/apex_*}"]));
    assert_eq!(found.names(), ["custom-apex-0", "custom-apex-1", found.names()[2]]);
    assert_eq!(found.names()[2].len(), "custom-".len() + 16);
    found.assert_attributes(0, json!({"model": "0100", "id": "apex_0", "interconnect": "none"}));
}

#[test]
fn no_hardware_is_offered_twice() {
    let (_dir, tree) = simulate("mixed");
    polydra_sim::edge::add_fpga(&tree, 0x3b, 0).unwrap();
    tree.facts(
        &format!("{}/bridged/0000:3c:00.0", pci::dir(0x3b)),
        &[("uevent", "DEVNAME=dfl-port.9")],
    )
    .unwrap();
    let found = Found::configured(
        &tree,
        &declare(&[
            "match: {driver: amdgpu}, nodes: [/dev/dri/*]",
            "match: {node: /dev/nvidia0}",
            "match: {driver: dfl-pci}, nodes: [/dev/dfl-port.*]",
            "match: {pciId: 8086:0B2B}, nodes: [/dev/dfl-fme.*]",
            "match: {node: /dev/dfl-port.0}",
        ]),
    );
    assert_eq!((&found.names()[3..], found.unhealthy()), (&["custom-0000-3b-00-0"][..], vec![]));
    for problem in [
        "it belongs to the amd family",
        "it belongs to the nvidia family",
        "/dev/dfl-port.0 belongs to another device",
    ] {
        found.assert_problem(problem);
    }
    let too_wide =
        declare(&["match: {driver: dfl-pci}, nodes: [/dev/dfl-port.*], sharedNodes: [/dev/dfl-*]"]);
    Found::configured(&tree, &too_wide).assert_problem("sharedNodes matches /dev/dfl-port.0");
}

#[test]
fn a_bad_declaration_is_named() {
    let (_dir, tree) = empty_host();
    for (fields, expected) in [
        ("match: {}", "settings.custom[0]: match: expected either node, or"),
        (
            "match: {pciId: 8086}, nodes: [/dev/a]",
            "settings.custom[0].match.pciId: expected VENDOR:DEVICE",
        ),
        ("match: {driver: a}", "nodes: expected with match.pciId or match.driver"),
        ("match: {node: /etc/a}", "expected a path in /dev"),
        ("match: {node: /dev/../etc/a}", "without .."),
        ("match: {node: '/dev/a['}", "is not a pattern"),
        (
            "match: {node: /dev/a}, mounts: [{hostPath: lib}]",
            "mounts[0].hostPath: expected an absolute path",
        ),
        ("match: {node: /dev/a}, env: {A=B: c}", "is not a variable name"),
        ("match: {node: /dev/a}, mount: []", "unknown field `mount`"),
    ] {
        let output = run(tree.root(), &[&config(&tree, &declare(&[fields]))]);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{fields}: {error}");
    }
}
