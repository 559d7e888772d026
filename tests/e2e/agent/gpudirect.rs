//! GDRCopy and GPUDirect Storage, as settings of a class or a node.

use serde_json::{Value, json};

use crate::node::*;

const ALL_NODES: [&str; 3] = ["/dev/gdrdrv", "/dev/nvidia-fs0", "/dev/nvidia-fs1"];

fn load_modules(node: &SimulatedNode) {
    for (path, minor) in ALL_NODES.into_iter().zip(0..) {
        node.tree.device_node(path, (124, minor), None).unwrap();
    }
    node.tree.write("etc/cufile.json", "{}").unwrap();
}

/// The nodes that a claim gets through a class with these settings, or why it is refused.
fn given(node: &mut SimulatedNode, settings: &Value) -> Result<Vec<String>, String> {
    let uid = node.hold_through_class(GPU, json!({"settings": {"nvidia": settings}}))?;
    let nodes = [node.nodes_of(&uid, "/dev/gdr"), node.nodes_of(&uid, "/dev/nvidia-fs")].concat();
    let has_config = node.spec(&uid).unwrap().to_string().contains("cufile.json");
    assert_eq!(has_config, nodes.iter().any(|path| path.contains("nvidia-fs")));
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    Ok(nodes)
}

#[test]
fn a_class_can_ask_for_them_and_a_tenant_cannot() {
    let mut node = SimulatedNode::new(&[h100()], "");
    node.start(None);
    let refusal = given(&mut node, &json!({"gdrcopy": true})).unwrap_err();
    assert!(refusal.contains("load the kernel module gdrdrv"), "{refusal}");

    load_modules(&node);
    assert_eq!(given(&mut node, &json!({})).unwrap(), [""; 0]);
    assert_eq!(given(&mut node, &json!({"gdrcopy": true})).unwrap(), ALL_NODES[..1]);
    assert_eq!(given(&mut node, &json!({"gds": true})).unwrap(), ALL_NODES[1..]);
    let tenants = node.claim(GPU, json!({"nvidia": {"gds": true}}));
    let Outcome::Refused(cause) = node.prepare(&tenants) else { panic!() };
    assert!(cause.contains("only an admin can set settings.nvidia.gds"), "{cause}");
}

#[test]
fn a_node_gives_what_it_has_unless_the_class_says_otherwise() {
    let config =
        "settings: {nvidia: {gds: true, devicePluginConfig: {flags: {gdrcopyEnabled: true}}}}";
    let mut node = SimulatedNode::new(&[h100()], config);
    node.start(None);
    assert_eq!(given(&mut node, &json!({})).unwrap(), [""; 0]);
    load_modules(&node);
    assert_eq!(given(&mut node, &json!({})).unwrap(), ALL_NODES);
    assert_eq!(given(&mut node, &json!({"gds": false})).unwrap(), ALL_NODES[..1]);
}
