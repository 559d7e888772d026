//! The controller's memory, and what one device's change costs it.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{DRA, OURS, items, text, until};
use crate::process::Process;
use crate::samples::{self, DEVICES, EMPTY, node_name};
use crate::{Run, copies, median};

/// The class that every device of the samples is in.
pub const CLASS: &str = "high-memory-training";
const PROGRESS: &str = "/api/v1/namespaces/polydra/configmaps/polydra-records";

/// Makes the class. It lists more models than the samples have, so that its selector is long.
pub async fn define_class(run: &Run) -> Result<()> {
    let models = "a100 h100 h200 b200 mi300x mi325x gaudi3 trainium2 7x".split(' ');
    let validated = |model| json!({"name": model, "model": model, "stage": "validated"});
    let class = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "AcceleratorClass",
        "metadata": {"name": CLASS},
        "spec": {
            "capabilities": {
                "minMemoryGiB": 80, "highSpeedCollective": true, "precision": ["bf16"],
            },
            "implementations": Value::from_iter(models.map(validated)),
        },
    });
    run.api.post(&format!("{OURS}/acceleratorclasses"), class).await
}

pub async fn measure(run: &Run, size: usize) -> Result<()> {
    let (controller, seconds) = start(run, size, Timestamp::now()).await?;
    let cpu = controller.cpu_seconds()?;
    let change = change_a_device(run, size, &controller).await?;
    println!("  controller");
    println!("    start, until all is listed and counted: {seconds:.1} s, {cpu:.2} s of CPU");
    println!("    one device leaves or returns: {:.2} ms of CPU", change * 1e3);
    println!("    peak memory: {:.0} MB", controller.peak_megabytes()?);
    drop(controller);

    // As when it is first installed on a busy fleet.
    let (controller, _) = start(run, size, Timestamp::UNIX_EPOCH).await?;
    sleep(Duration::from_secs(5)).await;
    println!(
        "    peak memory, with every pod yet to be recorded: {:.0} MB",
        controller.peak_megabytes()?
    );
    Ok(())
}

/// Starts a controller, and returns it once it has listed everything, with the seconds that took.
pub async fn start(run: &Run, size: usize, recorded_until: Timestamp) -> Result<(Process, f64)> {
    let api = &run.api;
    api.patch(PROGRESS, json!({"data": {"recordedUntil": recorded_until.to_string()}})).await?;
    let stale = json!({"status": {"matching": 0}});
    api.patch(&format!("{OURS}/acceleratorclasses/{CLASS}/status"), stale).await?;
    let watches = async || {
        let labels = [r#"resource="pods""#, r#"verb="WATCH""#];
        anyhow::Ok(api.metrics().await?.sum("apiserver_longrunning_requests", &labels))
    };
    // The API server takes a moment to notice that the last controller has gone.
    sleep(Duration::from_secs(1)).await;
    let (before, started) = (watches().await?, Instant::now());
    let mut command = Process::command(run.programs.join("polydra-controller"));
    command.env("KUBECONFIG", run.state.join("controller.conf"));
    let controller =
        Process::start(command.arg("--identity=scale"), &run.state.join("controller.log"))?;
    until_counted(run, size, 0).await?;
    until("the controller to have listed pods", 1000, async || Ok(watches().await? > before))
        .await?;
    Ok((controller, started.elapsed().as_secs_f64()))
}

async fn until_counted(run: &Run, size: usize, gone: usize) -> Result<()> {
    let matching = size * DEVICES - gone;
    let free = matching - samples::pods(size);
    let class = format!("{OURS}/acceleratorclasses/{CLASS}");
    let has_them = async || {
        let status = &run.api.get(&class).await?["status"];
        Ok(status["matching"] == matching && status["free"] == free)
    };
    until(&format!("{CLASS} to have {free} of {matching} devices free"), 200, has_them).await
}

/// The CPU seconds from a slice's change until the controller has rested after writing the status.
async fn change_a_device(run: &Run, size: usize, controller: &Process) -> Result<f64> {
    let slice = copies::slice_of(&run.api, &node_name(EMPTY)).await?;
    let path = format!("{DRA}/resourceslices/{}", text(&slice["metadata"]["name"]));
    let (devices, mut costs) = (items(&slice["spec"]["devices"]), Vec::new());
    for gone in (0..run.rounds).flat_map(|_| [1, 0]) {
        let before = controller.cpu_seconds()?;
        run.api.patch(&path, json!({"spec": {"devices": Value::from(&devices[gone..])}})).await?;
        until_counted(run, size, gone).await?;
        sleep(Duration::from_millis(2100)).await;
        costs.push(controller.cpu_seconds()? - before);
    }
    Ok(median(costs))
}

/// Runs the controller if it has not run yet, for the measurements that need its DeviceClasses.
pub async fn make_classes(run: &Run, size: usize) -> Result<()> {
    if run.api.get(&format!("{DRA}/deviceclasses/{CLASS}")).await.is_err() {
        start(run, size, Timestamp::now()).await?;
    }
    Ok(())
}
