//! The first five nodes, whose objects are written by real agents and the real scheduler.

use anyhow::Result;
use polydra_sim::{Load, set_load};
use serde_json::json;

use crate::agent::{Agent, host_root};
use crate::api::{CLAIMS, OURS, PODS, items, text, until};
use crate::{Run, objects, scheduler};

pub const DEVICES: usize = 8;
/// Each sample's hardware, and how many pods with one device it runs.
pub const ALL: [(&str, usize); 5] =
    [("h100x8", 8), ("h100x8", 8), ("mi300x-x8", 8), ("mi300x-x8", 6), ("gaudi3x8", 0)];
/// The sample that runs no pod.
pub const EMPTY: usize = 4;
/// The sample whose devices are put to work.
const BUSY: usize = 0;

pub fn node_name(number: usize) -> String {
    format!("node-{number:05}")
}

pub fn pod_names(number: usize) -> impl Iterator<Item = String> {
    (0..ALL[number % ALL.len()].1).map(move |pod| format!("{}-job-{pod}", node_name(number)))
}

/// How many pods a fleet of this many nodes has.
pub fn pods(size: usize) -> usize {
    size / ALL.len() * ALL.iter().map(|(_, pods)| pods).sum::<usize>()
}

pub async fn make(run: &Run) -> Result<()> {
    eprintln!("Running real agents on {} simulated nodes", ALL.len());
    let account = json!({"metadata": {"name": "default"}});
    run.api.post("/api/v1/namespaces/default/serviceaccounts", account).await?;
    let _scheduler = scheduler::start(run)?;
    for (number, (profile, _)) in ALL.iter().enumerate() {
        make_one(run, number, profile).await?;
    }
    Ok(())
}

async fn make_one(run: &Run, number: usize, profile: &str) -> Result<()> {
    let (api, node) = (&run.api, node_name(number));
    api.post("/api/v1/nodes", objects::node(&node)).await?;
    api.patch(&format!("/api/v1/nodes/{node}"), json!({"spec": {"taints": null}})).await?;
    let tree = polydra_sim::build(profile, &host_root(run, &node))?;
    let agent = Agent::start(run, &node).await?;
    let report = format!("{OURS}/acceleratornodes/{node}");
    let says = async |what: &str, count: usize| {
        let is_said = async || Ok(api.get(&report).await?["status"]["summary"][what] == count);
        until(&format!("{count} {what} devices on {node}"), 200, is_said).await
    };
    says("free", DEVICES).await?;
    for name in pod_names(number) {
        api.post(CLAIMS, objects::claim(&name, "accelerator.polydra.dev", 1)).await?;
        api.post(PODS, objects::pod(&name, Some(&node))).await?;
    }
    for name in pod_names(number) {
        scheduler::until_bound(run, &name).await?;
        let claim = async || api.get(&format!("{CLAIMS}/{name}")).await;
        agent.prepare(&name, text(&claim().await?["metadata"]["uid"])).await?;
        api.patch(&format!("{PODS}/{name}/status"), objects::running()).await?;
        let has_facts = async || Ok(claim().await?["status"]["devices"].is_array());
        until(&format!("the device status of {name}"), 100, has_facts).await?;
    }
    says("held", pod_names(number).count()).await?;
    if number == BUSY {
        let load =
            Load { utilization: 0.9, memory_bytes: 1 << 35, processes: 1, ..Load::default() };
        for device in items(&api.get(&report).await?["status"]["devices"]) {
            set_load(&tree, text(&device["name"]), &load)?;
        }
        until_useful(run).await?;
    }
    Ok(())
}

pub async fn until_useful(run: &Run) -> Result<()> {
    let is_useful = async || {
        let report = run.api.get(&format!("{OURS}/acceleratornodes/{}", node_name(BUSY))).await?;
        Ok(items(&report["status"]["devices"])
            .iter()
            .all(|device| device["activity"]["useful"] == true))
    };
    until("the busy devices to count as useful", 500, is_useful).await
}
