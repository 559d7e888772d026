//! How long the real scheduler takes to place a pod, by the selectors of the class that it asks
//! for.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::api::{CLAIMS, DRA, PODS, until};
use crate::process::Process;
use crate::samples::DEVICES;
use crate::{Run, controller, median, objects};

/// A DeviceClass with no selector, which costs the scheduler least.
const NO_SELECTOR: &str = "no-selector";
/// Each class takes the empty nodes' devices, which are the last class's seventh implementation.
const CLASSES: [&str; 4] =
    [NO_SELECTOR, "accelerator.polydra.dev", "intel.polydra.dev", controller::CLASS];

pub fn start(run: &Run) -> Result<Process> {
    let mut command = Process::command("kube-scheduler");
    command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
    Process::start(command.arg(run.state.join("admin.conf")), &run.state.join("kube-scheduler.log"))
}

pub async fn until_bound(run: &Run, pod: &str) -> Result<()> {
    let path = format!("{PODS}/{pod}");
    let is_bound = async || Ok(run.api.get(&path).await?["spec"]["nodeName"].is_string());
    until(&format!("{pod} to be scheduled"), 10, is_bound).await
}

pub async fn measure(run: &Run, size: usize) -> Result<()> {
    controller::make_classes(run, size).await?;
    let classes = format!("{DRA}/deviceclasses");
    run.api.post(&classes, json!({"metadata": {"name": NO_SELECTOR}, "spec": {}})).await?;
    let scheduler = start(run)?;
    let mut costs = CLASSES.map(|_| Vec::new());
    // The first round waits for the scheduler's caches, and has it compile the selectors.
    for round in 0..=run.rounds {
        for (class, costs) in CLASSES.iter().zip(&mut costs) {
            let cost = place(run, &scheduler, &format!("{class}-{round}"), class).await?;
            costs.extend((round > 0).then_some(cost));
        }
    }
    println!(
        "  scheduler: a pod that asks for {DEVICES} devices, from its creation until it is bound"
    );
    for (class, costs) in CLASSES.iter().zip(costs) {
        let wall = median(costs.iter().map(|(wall, _)| wall * 1e3));
        let cpu = median(costs.iter().map(|(_, cpu)| cpu * 1e3));
        println!("    {class:<24} {wall:.0} ms, {cpu:.0} ms of the scheduler's CPU");
    }
    run.api.delete(&format!("{classes}/{NO_SELECTOR}")).await
}

/// Places a pod and removes it again. Returns the seconds of the clock and of the scheduler's CPU.
async fn place(run: &Run, scheduler: &Process, name: &str, class: &str) -> Result<(f64, f64)> {
    let (api, claim) = (&run.api, format!("{CLAIMS}/{name}"));
    api.post(CLAIMS, objects::claim(name, class, DEVICES)).await?;
    let (before, started) = (scheduler.cpu_seconds()?, Instant::now());
    api.post(PODS, objects::pod(name, None)).await?;
    until_bound(run, name).await?;
    let cost = (started.elapsed().as_secs_f64(), scheduler.cpu_seconds()? - before);
    api.delete(&format!("{PODS}/{name}")).await?;
    api.patch(&claim, json!({"metadata": {"finalizers": null}})).await?;
    api.delete(&claim).await?;
    Ok(cost)
}
