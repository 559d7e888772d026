//! A node: its files, its slices and its status.

use std::fs::{self, File};
use std::path::PathBuf;

use polydra_sim::Tree;
use serde_json::Value;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub name: &'static str,
    pub profile: &'static str,
    /// The name of its first device.
    pub first: &'static str,
    /// The name of its second device.
    pub second: &'static str,
}

pub const NVIDIA: Node = Node {
    name: "node1",
    profile: "h100x8",
    first: "nvidia-0000-18-00-0",
    second: "nvidia-0000-2a-00-0",
};
pub const AMD: Node = Node {
    name: "node2",
    profile: "mi300x-x8",
    first: "amd-0000-05-00-0",
    second: "amd-0000-27-00-0",
};

impl Node {
    /// Where this process finds a path under the node's /var/lib.
    pub fn path(self, path: &str) -> PathBuf {
        state_dir().join(self.name).join(path.strip_prefix("/var/").unwrap())
    }

    pub fn plugin_path(self, name: &str) -> PathBuf {
        self.path(&format!("{}/plugins/polydra.dev/{name}", kubelet_dir()))
    }

    pub fn tree(self) -> Tree {
        Tree::open(&self.path("/var/lib/polydra-sim"))
    }

    #[track_caller]
    pub fn sh(self, script: &str) -> String {
        cluster(&["on", self.name, "sh", "-c", script])
    }

    pub fn service(self, action: &str, service: &str) {
        cluster(&[action, self.name, service]);
    }

    pub fn label(self, label: &str) {
        kubectl(&["label", "--overwrite", "node", self.name, label]);
    }

    /// The UIDs of the holders in the node's ledger, sorted.
    pub fn held(self) -> Vec<String> {
        let names = fs::read_dir(self.plugin_path("ledger")).into_iter().flatten();
        let mut uids: Vec<_> = names
            .filter_map(|entry| {
                Some(entry.ok()?.file_name().to_str()?.strip_suffix(".json")?.to_owned())
            })
            .collect();
        uids.sort();
        uids
    }

    pub fn specs(self) -> String {
        self.sh("ls -A /var/run/cdi 2>/dev/null || true")
    }

    pub fn sockets(self) -> String {
        self.sh(&format!(
            "find {0}/plugins {0}/plugins_registry -type s -name 'polydra*'",
            kubelet_dir()
        ))
    }

    /// Makes the agent's calls wait, as a frozen second instance would, until the file is dropped.
    pub fn hold_ledger_lock(self) -> File {
        let file = File::open(self.plugin_path("serialize.lock")).unwrap();
        file.lock().unwrap();
        file
    }

    pub fn slices(self) -> Vec<Value> {
        items(&[
            "resourceslices",
            &format!("--field-selector=spec.nodeName={},spec.driver=polydra.dev", self.name),
        ])
    }

    /// The untainted devices in the node's slices or, on a cluster without DRA, the devices of its
    /// device plugins.
    pub fn published(self) -> Vec<String> {
        if !*HAS_DRA {
            return self.served_by("DevicePlugin");
        }
        let devices =
            |slice: Value| slice["spec"]["devices"].as_array().cloned().unwrap_or_default();
        let all = self.slices().into_iter().flat_map(devices);
        all.filter(|device| device["taints"].is_null())
            .map(|device| text(&device["name"]))
            .collect()
    }

    #[track_caller]
    pub fn await_published(self, count: usize) -> Vec<String> {
        wait_for(
            &format!("{count} devices on {}", self.name),
            || self.published(),
            |names| names.len() == count,
        )
    }

    /// Waits until just this many devices in the node's slices are tainted.
    #[track_caller]
    pub fn await_tainted(self, count: usize) {
        let tainted = || {
            let devices = |slice: Value| slice["spec"]["devices"].as_array().cloned();
            let devices = self.slices().into_iter().filter_map(devices).flatten();
            devices.filter(|device| device["taints"].is_array()).count()
        };
        wait_for("the tainted devices", tainted, |seen| *seen == count);
    }

    /// The AcceleratorNode's status, or null while there is none.
    pub fn status(self) -> Value {
        let object = try_kubectl(&["get", "-o=json", "acceleratornode", self.name], "");
        object.map_or(Value::Null, |object| {
            serde_json::from_str::<Value>(&object).unwrap()["status"].clone()
        })
    }

    pub fn device_status(self, device: &str) -> Value {
        let status = self.status();
        status["devices"]
            .as_array()
            .and_then(|all| all.iter().find(|entry| entry["name"] == device))
            .cloned()
            .unwrap_or_default()
    }

    /// The messages of the Node's events.
    pub fn events(self) -> String {
        let selector =
            format!("--field-selector=involvedObject.name={},source=polydra.dev", self.name);
        kubectl(&[
            "get",
            "events",
            &selector,
            r#"-o=jsonpath={range .items[*]}{.type} {.reason} {.message}{"\n"}{end}"#,
        ])
    }

    /// The Node's labels that start with `polydra.dev/`, without that prefix.
    pub fn polydra_labels(self) -> Value {
        let labels = get(&["node", self.name])["metadata"]["labels"].as_object().unwrap().clone();
        let ours = labels
            .into_iter()
            .filter_map(|(key, value)| Some((key.strip_prefix("polydra.dev/")?.to_owned(), value)));
        Value::Object(ours.filter(|(key, _)| !key.starts_with("pause.")).collect())
    }

    #[track_caller]
    pub fn await_labels(self, expected: Value) {
        wait_for("its labels", || self.polydra_labels(), |labels| *labels == expected);
    }
}
