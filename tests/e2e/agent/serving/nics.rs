//! A takeover from a plugin that gives its pods RDMA NICs and GDRCopy.

use polydra_sim::pci;

use super::*;
use crate::node::BUS;

const FOR_EVERY_POD: &str = "serveRdma: always\nsettings: {nvidia: {gdrcopy: true}}";

fn with_nic_and_gdrcopy() -> Rig {
    let rig = Rig::new(&[h100()]);
    pci::add_rdma_nic(&rig.node.tree, BUS + 1, 0).unwrap();
    rig.node.tree.device_node("dev/gdrdrv", (124, 0), None).unwrap();
    rig
}

#[test]
fn a_takeover_is_refused_until_the_config_carries_on_what_the_host_has() {
    let mut rig = with_nic_and_gdrcopy();
    // The host lacks GPUDirect Storage, so that variable gives its pods nothing.
    let env = ["GDRCOPY", "GDS", "MOFED"]
        .map(|name| json!({"name": format!("{name}_ENABLED"), "value": "true"}));
    let container = json!({"name": "plugin", "image": "nvidia/k8s-device-plugin:v1", "env": env});
    let volume = json!({"name": "plugins", "hostPath": {"path": "/var/lib/kubelet"}});
    let spec = json!({"nodeName": NODE, "containers": [container], "volumes": [volume]});
    let metadata = json!({"namespace": "vendor", "name": "plugin", "uid": "0b"});
    rig.cluster.api.insert("pods", json!({"metadata": metadata, "spec": spec}));
    let _vendor = rig.vendor_plugin("nvidia-gpu.sock");
    rig.node.start(None);
    rig.await_refusal("set settings.nvidia.gdrcopy to true");
    rig.node.restart_with("serveRdma: true\nsettings: {nvidia: {gdrcopy: true}}");
    rig.await_refusal("set serveRdma to always");

    rig.node.restart_with(FOR_EVERY_POD);
    let refusals = || rig.cluster.status()["families"][0]["refusals"].to_string();
    wait_for("no refusal", refusals, |refusals| refusals == "[]");
}

#[test]
fn a_pod_of_the_device_plugin_gets_what_the_node_gives_to_all() {
    let mut rig = with_nic_and_gdrcopy();
    rig.node.restart_with(FOR_EVERY_POD);
    rig.await_family("Served");
    rig.await_our_list();
    let response = rig.node.runtime.block_on(rig.kubelet.allocate(h100().uuid())).unwrap();
    let holder = response.cdi_devices[0].name.split('_').nth(1).unwrap();
    assert_eq!(rig.node.nodes_of(holder, "/dev/infiniband/uverbs"), ["/dev/infiniband/uverbs0"]);
    assert_eq!(rig.node.nodes_of(holder, "/dev/gdr"), ["/dev/gdrdrv"]);
}

#[test]
fn a_node_says_which_module_its_setting_lacks() {
    let mut rig = Rig::new(&[h100()]);
    rig.node.restart_with("settings: {nvidia: {gds: true}}");
    rig.await_problem("load the kernel module nvidia_fs");
}
