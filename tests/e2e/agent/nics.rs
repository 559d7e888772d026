//! Which RDMA NICs come with a claim's devices.

use std::fs;

use polydra_sim::nvidia::Gpu;
use polydra_sim::{neuron, pci};
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::node::*;

const ON_REQUEST: &str = "serveRdma: true";
const FIRST_NIC: [&str; 2] = ["/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0"];
const NO_NIC: [&str; 0] = [];
/// This GPU is alone on the second socket.
const FAR_GPU: &str = "nvidia-0000-9a-00-0";

/// Three GPUs, of which the first two have a NIC each. The agent is not yet started.
fn with_nics(api: &ApiServer, config: &str) -> SimulatedNode {
    let gpus = [h100(), Gpu::h100(SECOND_BUS, 1), Gpu::h100(0x9a, 2)];
    let node = SimulatedNode::in_cluster(api, &gpus, config);
    for (index, bus) in [BUS, SECOND_BUS].into_iter().enumerate() {
        pci::add_rdma_nic(&node.tree, bus + 1, index).unwrap();
    }
    node
}

fn nics(node: &SimulatedNode, uid: &str) -> Vec<String> {
    node.nodes_of(uid, "/dev/infiniband/")
}

fn require(node: &mut SimulatedNode, device: &str) -> Result<String, String> {
    node.hold_through_class(device, json!({"rdma": true}))
}

/// The NICs that the first GPU comes with, for a request with these fields.
fn nics_of_request(node: &mut SimulatedNode, fields: &Value) -> Vec<String> {
    let uid = node.claim(GPU, json!({}));
    let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": fields}]}});
    node.claims.edit(&uid, |claim| claim["spec"] = spec);
    assert_eq!(node.prepare(&uid), Outcome::Done);
    let given = nics(node, &uid);
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    given
}

#[test]
fn a_claim_that_needs_a_nic_is_refused_with_the_cause_and_holds_nothing() {
    let mut node = with_nics(&ApiServer::new(), "");
    node.start(None);
    assert!(require(&mut node, GPU).unwrap_err().contains("an admin can set serveRdma"));
    node.restart_with(ON_REQUEST);
    assert!(require(&mut node, FAR_GPU).unwrap_err().contains("no RDMA NIC is near"));
    node.tree.remove("sys/class/infiniband_verbs/uverbs0").unwrap();
    assert!(require(&mut node, GPU).unwrap_err().contains("ib_uverbs"));
    for device in [GPU, FAR_GPU] {
        let uid = node.hold(device);
        assert_eq!(nics(&node, &uid), NO_NIC);
    }
}

#[test]
fn a_holder_keeps_its_nic_through_a_new_config_and_a_renumbering() {
    let mut node = with_nics(&ApiServer::new(), ON_REQUEST);
    node.start(None);
    let uid = require(&mut node, GPU).unwrap();
    assert_eq!(nics(&node, &uid), FIRST_NIC);

    node.stop();
    fs::remove_dir_all(node.path("cdi")).unwrap();
    for (verbs, device) in [("uverbs0", "mlx5_1"), ("uverbs1", "mlx5_0")] {
        node.tree
            .facts(&format!("sys/class/infiniband_verbs/{verbs}"), &[("ibdev", device)])
            .unwrap();
    }
    node.restart_with("serveRdma: false");
    assert_eq!(node.prepare(&uid), Outcome::Done);
    assert_eq!(nics(&node, &uid), [FIRST_NIC[0], "/dev/infiniband/uverbs1"]);
}

#[test]
fn the_capability_brings_the_nic_only_where_the_admin_serves_rdma() {
    let api = ApiServer::new();
    for (name, rdma) in [("linked", true), ("plain", false)] {
        let spec = json!({"capabilities": {"rdma": rdma}});
        api.insert("acceleratorclasses", json!({"metadata": {"name": name}, "spec": spec}));
    }
    // `polydra claim --rdma` writes this selector, and users keep it in their manifests.
    let selector = r#"device.attributes["polydra.dev"].?rdma.orValue(false) == true"#;
    let selectors = json!([{"cel": {"expression": selector}}]);
    let requests = [
        (json!({"deviceClassName": "linked"}), true),
        (json!({"deviceClassName": "linked.impl.h100"}), true),
        (json!({"deviceClassName": "plain", "selectors": selectors}), true),
        (json!({"deviceClassName": "plain"}), false),
        (json!({"deviceClassName": "nvidia.polydra.dev"}), false),
    ];
    let mut node = with_nics(&api, "");
    for config in ["", ON_REQUEST, "serveRdma: always"] {
        node.restart_with(config);
        for (request, asks) in &requests {
            let is_given = config.ends_with("always") || (*asks && config == ON_REQUEST);
            let expected = if is_given { &FIRST_NIC[..] } else { &NO_NIC };
            assert_eq!(nics_of_request(&mut node, request), expected, "{config}: {request}");
        }
    }
}

#[test]
fn a_class_that_cannot_be_read_fails_the_claim_instead_of_dropping_its_nic() {
    let api = ApiServer::new();
    let mut node = with_nics(&api, ON_REQUEST);
    api.fail(500, |request| request.resource == "acceleratorclasses");
    node.start(None);
    let uid = node.claim(GPU, json!({}));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "linked"}});
    node.claims.edit(&uid, |claim| claim["spec"] = json!({"devices": {"requests": [request]}}));
    let Outcome::Refused(cause) = node.prepare(&uid) else { panic!() };
    assert!(cause.contains("whether the claim's class asks for RDMA"), "{cause}");
}

#[test]
fn a_nic_that_another_driver_serves_is_left_to_it() {
    let api = ApiServer::new();
    let attributes = json!({"dra.net/pciAddress": {"string": pci::address(BUS + 1)}});
    let devices = json!([{"name": "nic", "attributes": attributes}]);
    let spec = json!({"driver": "dra.net", "nodeName": NODE, "devices": devices});
    api.insert("resourceslices", json!({"metadata": {"name": "net", "uid": "net"}, "spec": spec}));
    let mut node = with_nics(&api, "serveRdma: always");
    let offer = |resource: &str| {
        api.merge("nodes", NODE, &json!({"status": {"capacity": {resource: "63"}}}));
    };
    let unrelated = ["vpc.amazonaws.com/pod-eni", "devices.kubevirt.io/vhost-net", "ibm.com/spyre"];
    unrelated.into_iter().for_each(offer);
    node.start(None);
    assert!(require(&mut node, GPU).unwrap_err().contains("served by the DRA driver dra.net"));
    assert_eq!(nics_of_request(&mut node, &json!({})), NO_NIC);
    let second = require(&mut node, SECOND_GPU).unwrap();
    assert_eq!(node.unprepare(&second), Outcome::Done);

    offer("rdma/hca_shared_devices_a");
    node.start(None);
    assert!(require(&mut node, SECOND_GPU).unwrap_err().contains("the device plugin for rdma/hca"));
}

#[test]
fn a_nic_that_is_declared_as_a_device_comes_with_no_other() {
    let declaration = "{match: {pciId: '15b3:1021'}, nodes: [/dev/infiniband/*], \
                       attributes: {vendor: mellanox, kind: asic, model: cx7}}";
    let mut node = with_nics(
        &ApiServer::new(),
        &format!("{ON_REQUEST}\nsettings: {{custom: [{declaration}]}}"),
    );
    node.start(None);
    let refusal = require(&mut node, GPU).unwrap_err();
    assert!(refusal.contains("a claim for the device custom-0000-19-00-0"), "{refusal}");
}

#[test]
fn a_neuron_chip_comes_with_its_paired_nic() {
    let mut node = SimulatedNode::new(&[], ON_REQUEST);
    neuron::TRN2.install(&node.tree).unwrap();
    node.preloads = true;
    node.start(None);
    let chip = format!("neuron-{}", neuron::serial(1));
    let uid = require(&mut node, &chip).unwrap();
    let record: Value = serde_json::from_slice(&fs::read(node.record(&uid)).unwrap()).unwrap();
    assert_eq!(record["grants"][0]["nics"], json!(["0000:b4:00.0"]));
    assert_eq!(nics(&node, &uid).len(), 2);
}
