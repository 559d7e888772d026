//! The GPUs that the driver's procfs lists, and their device nodes.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::Result;

pub const CDI_KIND: &str = "k8s.device-plugin.nvidia.com/gpu";
pub const CONTROL_NODES: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];

pub struct Gpus {
    root: PathBuf,
    /// Each GPU's name in `/dev`, by its UUID.
    nodes: BTreeMap<String, String>,
}

impl Gpus {
    pub fn read(root: PathBuf) -> Result<Self> {
        let mut nodes = BTreeMap::new();
        for entry in fs::read_dir(root.join("proc/driver/nvidia/gpus")).into_iter().flatten() {
            let text = fs::read_to_string(entry?.path().join("information"))?;
            let field = |name| {
                let value = text.lines().find_map(|line| line.strip_prefix(name));
                value.map(str::trim).ok_or(format!("a GPU has no {name}"))
            };
            nodes.insert(field("GPU UUID:")?.into(), format!("nvidia{}", field("Device Minor:")?));
        }
        Ok(Self { root, nodes })
    }

    pub fn uuids(&self) -> impl Iterator<Item = &String> {
        self.nodes.keys()
    }

    pub fn node(&self, uuid: &str) -> Option<&str> {
        self.nodes.get(uuid).map(String::as_str)
    }

    /// A device node's path in the container, and on the host.
    pub fn paths(&self, node: &str) -> (String, String) {
        (format!("/dev/{node}"), format!("{}/dev/{node}", self.root.display()))
    }

    pub fn cdi_spec(&self) -> Value {
        let edits = |nodes: &[&str]| {
            let paths = nodes.iter().map(|node| self.paths(node));
            let nodes = paths.map(|(path, host)| json!({"path": path, "hostPath": host}));
            json!({"deviceNodes": Value::from_iter(nodes)})
        };
        let devices = self.nodes.iter();
        let devices =
            devices.map(|(uuid, node)| json!({"name": uuid, "containerEdits": edits(&[node])}));
        json!({
            "cdiVersion": "0.5.0",
            "kind": CDI_KIND,
            "devices": Value::from_iter(devices),
            "containerEdits": edits(&CONTROL_NODES),
        })
    }
}
