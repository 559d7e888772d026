//! Devices that the node config declares.

use polydra_model::{Context, Discovery, Host};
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
    found.assert_attributes(
        3,
        json!({
            "vendor": "intel", "kind": "fpga", "model": "d5005", "memoryGiB": 32,
            "resource.kubernetes.io/numaNode": 1,
        }),
    );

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
fn no_node_of_a_family_makes_a_custom_device_whatever_its_parent() {
    let (_dir, old_gaudi) = empty_host();
    polydra_sim::gaudi::install(&old_gaudi, true).unwrap();
    let hosts = ["mi300x-cpx", "mixed", "gaudi3x8", "tpu-v4", "tpu-7x", "jetson"].map(simulate);
    // These nodes are of separate NICs, which belong to no family and so can be declared.
    hosts[0].1.remove("dev/infiniband").unwrap();
    let patterns = ["dri/renderD*", "accel/*", "infiniband/*", "accel[0-9]", "vfio/[0-9]"];
    let declarations = patterns.map(|pattern| format!("match: {{node: '/dev/{pattern}'}}"));
    let fields = declare(&declarations.each_ref().map(String::as_str));
    for tree in hosts.iter().map(|(_, tree)| tree).chain([&old_gaudi]) {
        let undeclared = Found::on(tree);
        for _with_the_index_and_without in 0..2 {
            let found = Found::configured(tree, &fields);
            assert_eq!(found.names(), undeclared.names());
            found.assert_problem("not offered: it belongs to the");
            tree.remove("sys/dev/char").unwrap();
        }
    }
}

#[test]
fn a_shared_node_is_no_other_devices() {
    let (_dir, tree) = simulate("edge");
    for (minor, name) in (0..).zip(["apex_0", "control"]) {
        tree.device_node(format!("dev/{name}"), (120, minor), None).unwrap();
    }
    let sharing = |shared: &str| {
        let cards = "match: {driver: dfl-pci}, nodes: [/dev/dfl-port.*]";
        let cards = format!("{cards}, sharedNodes: [{shared}]");
        Found::configured(&tree, &declare(&[&cards, "match: {node: /dev/apex_*}"]))
    };
    sharing("/dev/control").assert_no_problems();
    for (shared, problem) in [
        ("/dev/accel/*", "/dev/accel/accel0, which belongs to the npu family"),
        ("/dev/apex_0", "/dev/apex_0, which belongs to custom-apex-0"),
        ("/dev/dfl-fme.*", "/dev/dfl-fme.0, which belongs to custom-0000-af-00-0"),
    ] {
        let found = sharing(shared);
        assert_eq!(found.unhealthy(), [2, 3], "{shared}");
        found.assert_problem(problem);
    }
}

/// The custom family of one agent, from one discovery to the next.
struct Agent<'a>(&'a Tree, polydra_families::Families);

impl Agent<'_> {
    fn discover(&self, declarations: &[&Value], held: &[&str]) -> Discovery {
        self.1.configure(&serde_json::from_value(json!({"custom": declarations})).unwrap());
        let held = held.iter().map(ToString::to_string).collect();
        let context = Context { held, ..Context::default() };
        self.1.named("custom").unwrap().discover(&Host::new(self.0.root()), &context)
    }

    fn names(&self, declarations: &[&Value], held: &[&str]) -> Vec<String> {
        self.discover(declarations, held).devices.into_iter().map(|device| device.name).collect()
    }
}

fn by_driver_and_by_node() -> [Value; 2] {
    let attributes = json!({"vendor": "a", "kind": "fpga", "model": "b"});
    [
        json!({
            "match": {"driver": "dfl-pci"}, "nodes": ["/dev/dfl-port.*"],
            "attributes": attributes,
        }),
        json!({"match": {"node": "/dev/dfl-port.*"}, "attributes": attributes}),
    ]
}

#[test]
fn a_held_device_that_is_absent_keeps_its_declaration_and_costs_no_other() {
    let [by_driver, by_node] = by_driver_and_by_node();
    let binding = ["driver", "uevent"].map(|file| format!("{}/{file}", pci::dir(0x3b))).to_vec();
    for (declared, [held, free], parts) in [
        (by_driver, ["custom-0000-3b-00-0", "custom-0000-af-00-0"], binding),
        (by_node, ["custom-dfl-port-1", "custom-dfl-port-0"], vec!["dev/dfl-port.1".into()]),
    ] {
        let (_dir, tree) = simulate("edge");
        let [agent, restarted] = [(); 2].map(|()| Agent(&tree, served::families()));
        assert_eq!(agent.names(&[&declared], &[]).len(), 2);
        parts.iter().for_each(|part| tree.remove(part).unwrap());
        for agent in [&agent, &agent, &restarted] {
            assert_eq!(agent.names(&[&declared], &[held]), [free]);
        }
        polydra_sim::edge::add_fpga(&tree, 0x3b, 1).unwrap();
        assert_eq!(agent.names(&[], &[held]), [held]);
    }
}

#[test]
fn a_held_device_that_nothing_declares_after_a_restart_withholds_the_free_ones() {
    let ((_dir, tree), [by_driver, by_node]) = (simulate("edge"), by_driver_and_by_node());
    for (declared, held) in [(by_node, "custom-0000-3b-00-0"), (by_driver, "custom-dfl-port-1")] {
        let found = Agent(&tree, served::families()).discover(&[&declared], &[held]);
        assert_eq!((found.devices.len(), found.problems.len()), (0, 2));
    }
}

#[test]
fn a_removed_declaration_is_in_force_until_its_device_is_released() {
    let ((_dir, tree), [declared, _]) = (simulate("edge"), by_driver_and_by_node());
    let agent = Agent(&tree, served::families());
    let card = agent.discover(&[&declared], &[]).devices.remove(0);
    let key = card.declaration.as_deref();
    assert!(!agent.discover(&[], &[&card.name]).has_dropped(&card.name, key));
    assert!(agent.discover(&[], &[]).has_dropped(&card.name, key));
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
