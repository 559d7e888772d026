//! Hardware, the chart and the vendor's plugin, on a cluster that has just started.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use polydra_e2e::vendor::{NAME, SWITCH};
use polydra_e2e::{LIMITING_DRIVER, NVIDIA, json, repo, state_dir, workload};
use polydra_sim::Tree;
use polydra_sim::nvidia::{self, Layout, mps};

use crate::api::CLASSES;
use crate::hosts::{HOSTS, Host, Server, cluster, name_of};
use crate::report::say;
use crate::workload::CLASS;
use crate::{Run, within};

const SIMULATED: &str = "/var/lib/polydra-sim";

pub fn install(run: &Run, first_round: u32) -> Result<()> {
    for host in &HOSTS {
        let tree = Tree::create(host.tree().root())?;
        nvidia::install(&tree, &host.hardware(), Layout::Host, LIMITING_DRIVER)?;
        mps::install(&tree)?;
        host.install_other_vendors(&tree)?;
    }
    NVIDIA.mount_cgroups();
    // node2 starts with the vendor's plugin, so that there is something to hand it back to.
    cluster(&["kubectl", "label", "node", "node2", &format!("{SWITCH}=true")])?;
    run.api.create("/apis/apps/v1/namespaces/kube-system/daemonsets", &vendor_plugin())?;
    cluster(&[
        "kubectl",
        "-n=kube-system",
        "rollout",
        "status",
        "daemonset",
        NAME,
        "--timeout=5m",
    ])?;
    install_chart("even", &[])?;
    await_agents()?;
    let implementation = json!({"name": "mi300x", "model": "mi300x", "stage": "validated"});
    run.api.create(
        CLASSES,
        &json!({
            "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
            "metadata": {"name": CLASS}, "spec": {"implementations": [implementation]},
        }),
    )?;
    for host in &HOSTS {
        let server = host.server_after(first_round - 1);
        within(run.patience, || migrate(host, server))?;
        say!("{} starts with {server:?}", host.name);
    }
    Ok(())
}

pub fn install_chart(tag: &str, more_flags: &[&str]) -> Result<String> {
    let (chart, values) = (state_dir().join("chart"), repo().join("tests/e2e/chaos/values.yaml"));
    let (chart, values) = (chart.to_string_lossy(), values.to_string_lossy());
    let release = ["helm", "upgrade", "--install", "polydra", &chart, "-n=polydra"];
    let flags = ["--create-namespace", "-f", &values, "--set", &format!("image.tag={tag}")];
    cluster(&[&release[..], &flags, &["--timeout=1m"], more_flags].concat())
}

pub fn await_agents() -> Result<String> {
    cluster(&["kubectl", "-n=polydra", "rollout", "status", "ds/polydra-node", "--timeout=5m"])
}

pub fn migrate(host: &Host, to: Server) -> Result<String> {
    let to = match to {
        Server::Dra => "dra",
        Server::Plugin => "device-plugin",
        Server::Vendor => "vendor",
    };
    polydra(&["migrate", "--to", to, host.name, "--yes", "--force", "--timeout=3m"])
}

pub fn polydra(args: &[&str]) -> Result<String> {
    let program = state_dir().join("bin/polydra");
    cluster(&[&["run", &program.to_string_lossy()], args].concat())
}

fn vendor_plugin() -> serde_json::Value {
    let paths = [
        ("plugins", "/var/lib/kubelet/device-plugins"),
        ("cdi", "/var/run/cdi"),
        ("driver", SIMULATED),
    ];
    let pod = json!({"metadata": {"name": NAME}, "spec": {
        "nodeSelector": {SWITCH: "true"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{
            "name": "plugin", "image": "nvidia/k8s-device-plugin:local",
            "command": ["vendor-plugin"],
            "env": [{"name": "DRIVER_ROOT", "value": SIMULATED}],
            "securityContext": {"privileged": true},
            "volumeMounts": paths.map(|(name, path)| json!({"name": name, "mountPath": path})),
        }],
        "volumes": paths.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})),
    }});
    workload("DaemonSet", &pod)
}

/// The kubelet keeps only the log of a pod's last two containers, so this links each to
/// `NODE/agents`.
pub fn keep_agent_logs() {
    let entries = |dir| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    loop {
        for dir in HOSTS.iter().map(|host| state_dir().join(host.name)) {
            drop(fs::create_dir(dir.join("agents")));
            for pod in entries(dir.join("log/pods")) {
                for log in entries(pod.join("node")) {
                    let name = format!("agents/{}-{}", name_of(&pod), name_of(&log));
                    drop(fs::hard_link(log, dir.join(name)));
                }
            }
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
