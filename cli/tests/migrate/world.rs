//! Nodes with one GPU each, their agents, and the vendor's DaemonSet with its controller.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const GPU: &str = "nvidia.com/gpu";
pub const SWITCH: &str = "nvidia.com/gpu.deploy.device-plugin";
pub const TAKEOVER: &str = "polydra.dev/takeover.nvidia";

#[derive(Default)]
pub struct World {
    pub hosts: BTreeMap<String, Host>,
    /// The vendor's DaemonSet.
    pub set: Value,
    pub has_dra: bool,
    /// Whether an operator undoes each patch of the DaemonSet at once.
    pub operator_reverts: bool,
    /// Whether the next request for a later page of nodes finds that its token has expired.
    pub token_expires: bool,
    /// The HTTP statuses with which the next writes fail, from the last.
    pub write_errors: Vec<u16>,
    pub writes: usize,
    /// How many patches of the DaemonSet have lasted.
    pub set_changes: usize,
    /// Each time that a migration has done what it must never do.
    pub violations: Vec<String>,
    /// The most nodes whose taint was held at the same time.
    pub most_tainted: usize,
}

pub struct Host {
    pub node: Value,
    pub status: Value,
    pub workloads: Vec<Value>,
    /// The name of the vendor's pod, while there is one.
    pub plugin: Option<String>,
    pub agent_is_down: bool,
    /// The kubelet drops the vendor's plugin until its pod is deleted.
    pub drops_plugin: bool,
    held_since: Option<Instant>,
}

impl World {
    pub fn new(nodes: &[&str]) -> Self {
        let container = json!({"name": "plugin", "image": "nvidia/k8s-device-plugin:v1"});
        let set = json!({
            "metadata": {"namespace": "vendor", "name": "plugin"},
            "spec": {"selector": {}, "template": {"spec": {"containers": [container]}}},
        });
        let hosts = nodes.iter().map(|&name| (name.to_owned(), Host::new(name))).collect();
        Self { hosts, set, has_dra: true, ..Self::default() }
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.get_mut(name).unwrap()
    }

    /// Does what the DaemonSet's controller would, and checks that it is safe to do now.
    pub fn node_changed(&mut self, name: &str) {
        let pod = self.set["spec"]["template"]["spec"].clone();
        let host = self.hosts.get_mut(name).unwrap();
        let labels = &host.node["metadata"]["labels"];
        let is_off = (pod["nodeSelector"][SWITCH] == "true" && labels[SWITCH] != "true")
            || (pod["affinity"].to_string().contains(TAKEOVER) && labels[TAKEOVER] == "true");
        if is_off && host.plugin.take().is_some() {
            let is_safe =
                host.held_since.is_some_and(|since| since.elapsed() >= Duration::from_secs(2));
            self.violations.extend((!is_safe).then(|| format!("{name}: plugin stopped untainted")));
        } else if !is_off && host.plugin.is_none() {
            host.plugin = Some(format!("plugin-{name}"));
            let on_dra = host.status["devices"][0]["servedBy"] == "DRA";
            self.violations.extend(on_dra.then(|| format!("{name}: plugin started beside DRA")));
        }
        host.held_since = host.is_held().then(|| host.held_since.unwrap_or_else(Instant::now));
        let tainted = self.hosts.values().filter(|host| host.is_held()).count();
        self.most_tainted = self.most_tainted.max(tainted);
    }

    pub fn delete_plugin_pod(&mut self, name: &str) {
        let host = self.host(name.strip_prefix("plugin-").unwrap());
        (host.plugin, host.drops_plugin) = (Some(format!("{name}-new")), false);
    }

    pub fn run_agent(&mut self, name: &str) {
        let host = self.host(name);
        if host.agent_is_down {
            return;
        }
        let labels = host.node["metadata"]["labels"].clone();
        let mode = labels["polydra.dev/mode"].as_str().unwrap_or("device-plugin");
        let (takeover, has_vendor_plugin) = (labels[TAKEOVER] == "true", host.plugin.is_some());
        let (state, served_by) = match (takeover, has_vendor_plugin) {
            (true, false) => ("Served", if mode == "dra" { "DRA" } else { "DevicePlugin" }),
            (true, true) => ("TakingOver", "Vendor"),
            (false, _) => ("LeftToVendor", "Vendor"),
        };
        host.status["mode"] = mode.into();
        let family = &mut host.status["families"][0];
        (family["state"], family["takeover"]) = (state.into(), takeover.into());
        family["daemonSets"] = json!(Vec::from_iter(has_vendor_plugin.then_some("vendor/plugin")));
        let device = &mut host.status["devices"][0];
        if device["holders"] == json!([]) {
            device["servedBy"] = served_by.into();
        }
        let is_offered = served_by == "DevicePlugin" || (has_vendor_plugin && !host.drops_plugin);
        host.node["status"]["allocatable"][GPU] = if is_offered { "1" } else { "0" }.into();
        let taints = host.node["spec"]["taints"].as_array_mut().unwrap();
        taints.retain(|taint| taint["key"] != "polydra.dev/migrating" || !taint["value"].is_null());
    }
}

impl Host {
    fn new(name: &str) -> Self {
        let labels = json!({SWITCH: "true", "pool": name});
        let family = json!({
            "name": "nvidia", "state": "LeftToVendor", "rivalSeen": true,
            "daemonSets": ["vendor/plugin"], "resources": [GPU],
        });
        let device = json!({"family": "nvidia", "servedBy": "Vendor", "holders": []});
        Self {
            node: json!({
                "metadata": {"name": name, "labels": labels, "annotations": {}},
                "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]},
                "status": {"allocatable": {GPU: "1"}},
            }),
            status: json!({"mode": "device-plugin", "families": [family], "devices": [device]}),
            workloads: Vec::new(),
            plugin: Some(format!("plugin-{name}")),
            agent_is_down: false,
            drops_plugin: false,
            held_since: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.node["spec"]["taints"]
            .as_array()
            .unwrap()
            .iter()
            .any(|taint| taint["value"] == "migrate")
    }

    pub fn report(&self) -> Value {
        json!({"metadata": {"name": self.node["metadata"]["name"]}, "status": self.status})
    }

    pub fn pods(&self) -> Vec<Value> {
        let plugin = self.plugin.iter().map(|name| {
            let owners = json!([{"kind": "DaemonSet", "name": "plugin"}]);
            let metadata = json!({
                "namespace": "vendor", "name": name, "uid": name, "ownerReferences": owners,
            });
            json!({"metadata": metadata, "status": {"phase": "Running"}})
        });
        plugin.chain(self.workloads.clone()).collect()
    }
}
