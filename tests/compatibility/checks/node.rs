//! The real agent on a simulated host, beside a fake API server, with a claim of each kind.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use polydra_proto::dra::v1::dra_plugin_client::DraPluginClient;
use polydra_proto::dra::v1::{Claim, NodePrepareResourcesRequest};
use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use polydra_test_support::{ApiServer, Listener, Wait, agent_arguments};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::claim_wire::serve_protobuf;
use crate::programs::{Running, program};

pub const PLUGIN: &str = "kubelet/plugins/polydra.dev";
pub const FAULTY_BUS: u8 = 6;
const CONFIG: &str = "apiVersion: polydra.dev/v1beta1
kind: NodeConfig
sharing:
  - {devices: {resource.kubernetes.io/pciBusID: '0000:02:00.0'}, by: memory}
  - {devices: {resource.kubernetes.io/pciBusID: '0000:03:00.0'}, by: shares, shares: 4}
partitions:
  - {devices: {resource.kubernetes.io/pciBusID: '0000:04:00.0'}, onDemand: true}
  - {devices: {resource.kubernetes.io/pciBusID: '0000:05:00.0'}, layout: [3g.40gb]}
";

pub fn gpu(bus: u8) -> String {
    format!("nvidia-0000-{bus:02x}-00-0")
}

/// Each claim's UID and allocation result. Releases have stored these, so never change one.
pub fn claims() -> Vec<(&'static str, Value)> {
    let share = |bus, capacity| {
        json!({
            "device": gpu(bus), "shareID": "share-1", "consumedCapacity": capacity,
        })
    };
    vec![
        ("whole", json!({"device": gpu(1), "request": "gpu/large"})),
        ("admin", json!({"device": gpu(1), "adminAccess": true})),
        ("memory", share(2, json!({"memory": "50Gi"}))),
        ("shares", share(3, json!({"shares": "3"}))),
        ("part", json!({"device": format!("{}--3g-40gb-at4", gpu(4))})),
    ]
}

pub struct Node {
    agent: Option<Running>,
    pub tree: Tree,
    pub api: ApiServer,
    listener: Listener,
    pub http: String,
    pub dir: TempDir,
}

impl Node {
    pub fn new() -> Self {
        // A socket's path must be short.
        let dir = tempfile::tempdir_in("/tmp").unwrap();
        let tree = Tree::create(&dir.path().join("host")).unwrap();
        let gpus = Vec::from_iter((1..=FAULTY_BUS).map(|bus| Gpu::h100(bus, bus.into())));
        polydra_sim::pci::add_drm(&tree, &polydra_sim::pci::dir(1), 0, 128).unwrap();
        nvidia::install(&tree, &gpus, Layout::Host, VERSION).unwrap();
        polydra_sim::pci::add_rdma_nic(&tree, 7, 0).unwrap();
        assert!(tree.has_real_nodes(), "a claim needs device nodes, which only root can make");
        tree.write("proc/sys/kernel/random/boot_id", "one-boot\n").unwrap();
        fs::create_dir_all(dir.path().join("kubelet/plugins_registry")).unwrap();
        fs::write(dir.path().join("config.yaml"), CONFIG).unwrap();
        let api = ApiServer::new();
        serve_protobuf(&api);
        let metadata = json!({"name": "node", "uid": "node"});
        api.insert("nodes", json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
        // The directory's random name picks a loopback address on which no other test takes a port.
        let random = dir.path().as_os_str().as_encoded_bytes().last_chunk::<3>().unwrap();
        let address = SocketAddr::from(([127, random[0], random[1], random[2]], 0));
        let http = TcpListener::bind(address).unwrap().local_addr().unwrap().to_string();
        let node = Self { agent: None, tree, listener: api.listen("default"), api, http, dir };
        claims().into_iter().for_each(|(uid, result)| node.allocate(uid, result));
        node
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn start(&mut self) {
        let mut agent = program("polydra-node");
        agent.args(agent_arguments("node", self.dir.path(), &self.http));
        agent.env("KUBECONFIG", self.listener.kubeconfig());
        self.agent =
            Some(Running(agent.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap()));
    }

    pub fn allocate(&self, uid: &str, mut result: Value) {
        for (key, value) in [("request", "gpu"), ("driver", "polydra.dev"), ("pool", "node")] {
            result.as_object_mut().unwrap().entry(key).or_insert(value.into());
        }
        let parameters = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig", "metadataFile": true,
        "env": {"NCCL_DEBUG": "WARN"}, "settings": {"nvidia": {"timeSlice": "long"}},
        });
        let opaque = json!({"driver": "polydra.dev", "parameters": parameters});
        let config = (uid == "whole").then(|| json!({"source": "FromClaim", "opaque": opaque}));
        let devices = json!({"results": [result], "config": Vec::from_iter(config)});
        let annotations = json!({"resource.kubernetes.io/pod-claim-name": "own"});
        let pods = json!([{"resource": "pods", "name": format!("{uid}-pod"), "uid": "pod"}]);
        self.api.insert("resourceclaims", json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {},
            "metadata": {"namespace": "team", "name": uid, "uid": uid, "annotations": annotations},
            "status": {"allocation": {"devices": devices}, "reservedFor": pods},
        }));
    }

    /// The CDI names that the kubelet would store, or the agent's refusal.
    pub fn prepare(&self, uid: &str) -> Result<Vec<String>, String> {
        let socket = self.path(PLUGIN).join("polydra.dev@dra.sock");
        let ask = async || {
            let claims =
                vec![Claim { namespace: "team".into(), name: uid.into(), uid: uid.into() }];
            let mut client = DraPluginClient::new(polydra_proto::connect(&socket).await.ok()?);
            let answer = client.node_prepare_resources(NodePrepareResourcesRequest { claims });
            answer.await.ok()?.into_inner().claims.remove(uid)
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let attempt = || runtime.block_on(ask());
        let answer = Wait::DEFAULT.for_value("an answer", attempt, Option::is_some).unwrap();
        let names = answer.devices.into_iter().flat_map(|device| device.cdi_device_ids);
        if answer.error.is_empty() { Ok(names.collect()) } else { Err(answer.error) }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}
