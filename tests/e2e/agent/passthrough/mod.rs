//! Devices that are bound to VFIO for a virtual machine, and given back.

mod crashes;
mod hosts;
mod obstacles;

use std::fs;

use polydra_sim::nvidia::Gpu;
use polydra_sim::pci::{self, Function};
use polydra_sim::{Tree, iommu, sysfs};
use polydra_test_support::ApiServer;
use serde_json::{Value, json};

use crate::node::*;

const EVERY_DEVICE: &str = "passthrough: [{}]";
const ADDRESS: &str = "0000:18:00.0";
const AUDIO: &str = "0000:18:00.1";
const SECOND_ADDRESS: &str = "0000:2a:00.0";

/// Two GPUs behind an IOMMU, of which the first has an audio function. No agent runs yet.
fn with_iommu(config: &str) -> (SimulatedNode, ApiServer) {
    let api = ApiServer::new();
    let mut node = SimulatedNode::in_cluster(&api, &[h100(), Gpu::h100(SECOND_BUS, 1)], config);
    node.preloads = true;
    add_audio(&node.tree, "snd_hda_intel");
    iommu::add_group(&node.tree, 7, &[ADDRESS, AUDIO]).unwrap();
    iommu::add_group(&node.tree, 8, &[SECOND_ADDRESS]).unwrap();
    (node, api)
}

fn add_audio(tree: &Tree, driver: &'static str) {
    let audio = Function::at(BUS, (0x10de, 0x22ba), 0x040300, driver);
    Function { function: 1, ..audio }.add(tree).unwrap();
}

fn pass(node: &mut SimulatedNode, device: &str) -> Result<String, String> {
    node.hold_through_class(device, json!({"passthrough": true}))
}

fn passing_claim(node: &SimulatedNode, device: &str) -> String {
    let uid = node.claim(device, json!({}));
    node.claims.configure_in_class(&uid, json!({"passthrough": true}));
    uid
}

/// The drivers of the first GPU and of its audio function.
fn drivers(node: &SimulatedNode) -> [String; 2] {
    [ADDRESS, AUDIO].map(|address| iommu::driver_of(&node.tree, address).unwrap_or_default())
}

fn has_loan(node: &SimulatedNode) -> bool {
    node.plugin_path(&format!("hardware/vfio/{GPU}.json")).exists()
}

#[track_caller]
fn assert_given_back(node: &SimulatedNode) {
    assert_eq!(drivers(node), ["nvidia", "snd_hda_intel"]);
    for address in [ADDRESS, AUDIO] {
        let file = node.tree.path(format!("sys/bus/pci/devices/{address}/driver_override"));
        assert_eq!(fs::read_to_string(file).unwrap(), "(null)\n");
    }
    assert!(!has_loan(node));
}

/// The attributes with which the device is published, or null.
fn published(api: &ApiServer, device: &str) -> Value {
    let slices = api.list("resourceslices");
    let mut devices =
        slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array()).flatten();
    devices
        .find(|entry| entry["name"] == device)
        .map_or(Value::Null, |entry| entry["attributes"].clone())
}

#[track_caller]
fn await_attribute(api: &ApiServer, device: &str, name: &str, value: &Value) -> Value {
    wait_for(name, || published(api, device), |attributes| attributes[name] == *value)
}

fn status(api: &ApiServer) -> Value {
    api.get("acceleratornodes", NODE).unwrap_or_default()["status"].clone()
}

#[test]
fn a_gpu_goes_to_vfio_with_its_card_and_comes_back_for_a_container() {
    let (mut node, api) = with_iommu(EVERY_DEVICE);
    node.start(None);
    node.register();
    let before = await_attribute(&api, GPU, "passthrough", &json!({"bool": true}));
    let claim = passing_claim(&node, GPU);
    node.claims.reserve(&claim, &["pod"]);
    assert_eq!(node.prepare(&claim), Outcome::Done);
    assert_eq!(drivers(&node), ["vfio-pci", "vfio-pci"]);
    assert_eq!(node.nodes_of(&claim, "/"), ["/dev/vfio/7", "/dev/vfio/vfio"]);
    let spec = node.spec(&claim).unwrap().to_string();
    assert!(!spec.contains("hooks") && !spec.contains("libcuda"), "{spec}");

    let lent = await_attribute(&api, GPU, "partition", &json!({"string": "vfio"}));
    assert_eq!((&lent["id"], &lent["model"]), (&before["id"], &before["model"]));
    assert_eq!(lent["passthrough"], Value::Null);
    assert!(node.refusal_of(GPU).contains("virtual machine"));
    assert!(pass(&mut node, GPU).unwrap_err().contains("virtual machine"));

    assert_eq!(node.unprepare(&claim), Outcome::Done);
    assert_given_back(&node);
    let container = node.hold(GPU);
    assert!(node.nodes_of(&container, "/dev/").contains(&"/dev/nvidia0".into()));
    assert!(pass(&mut node, GPU).unwrap_err().contains("still held"));
    assert_eq!(drivers(&node), ["nvidia", "snd_hda_intel"]);
    wait_for("its attributes", || published(&api, GPU), |now| *now == before);
    let events = json!(api.list("events")).to_string();
    assert!(!events.contains("DeviceUnhealthy"), "{events}");
}

#[test]
fn the_other_gpus_keep_their_holders_and_their_health() {
    let (mut node, api) = with_iommu(EVERY_DEVICE);
    node.start(None);
    node.register();
    let neighbour = node.hold(SECOND_GPU);
    let spec = node.spec(&neighbour);
    pass(&mut node, GPU).unwrap();
    assert_eq!(node.spec(&neighbour), spec);
    polydra_sim::nvidia::raise_xid(&node.tree, SECOND_BUS, 79, None).unwrap();
    let health = |device: &str| {
        let devices = status(&api)["devices"].as_array().cloned().unwrap_or_default();
        let entry = devices.into_iter().find(|entry| entry["name"] == device);
        entry.unwrap_or_default()["health"].to_string()
    };
    wait_for("the fault", || health(SECOND_GPU), |health| health.contains("xid-79"));
    assert!(health(GPU).contains("Healthy"), "{}", health(GPU));
}

#[test]
fn only_a_class_asks_for_it_and_only_of_a_device_that_the_node_offers() {
    let (mut node, _api) = with_iommu("passthrough: [{devices: {pciBusID: '18:00.0'}}]");
    node.start(None);
    assert!(pass(&mut node, SECOND_GPU).unwrap_err().contains("not offered for passthrough"));

    let by_tenant = passing_claim(&node, GPU);
    node.claims.edit(&by_tenant, |claim| {
        claim["status"]["allocation"]["devices"]["config"][1]["source"] = "FromClaim".into();
    });
    let Outcome::Refused(cause) = node.prepare(&by_tenant) else { panic!() };
    assert!(cause.contains("only a DeviceClass can set passthrough"), "{cause}");

    let tuned = json!({"passthrough": true, "settings": {"nvidia": {"timeSlice": "long"}}});
    assert!(
        node.hold_through_class(GPU, tuned).unwrap_err().contains("cannot also have `settings`")
    );
    assert_eq!(sysfs::journal(&node.tree), [""; 0]);
}

#[test]
fn admin_access_to_a_lent_gpu_starts_and_gets_no_way_into_it() {
    let (mut node, _api) = with_iommu(EVERY_DEVICE);
    node.start(None);
    pass(&mut node, GPU).unwrap();
    let monitor = node.claim(GPU, json!({}));
    node.claims.edit(&monitor, |claim| {
        claim["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = true.into();
    });
    assert_eq!(node.prepare(&monitor), Outcome::Done);
    assert_eq!(node.nodes_of(&monitor, "/"), [""; 0]);
    assert_eq!(node.unprepare(&monitor), Outcome::Done);
    assert_eq!(drivers(&node), ["vfio-pci", "vfio-pci"]);
}
