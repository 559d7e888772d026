//! How fast the controller places pods that ask for a class, and in how much memory.

use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{CLAIMS, PODS, text, until};
use crate::controller::{self, CLASS};
use crate::{Run, median, objects, samples};

const GATE: &str = "polydra.dev/placement";
const PODS_OF_A_JOB: usize = 4;
const MOST_PODS: usize = 1000;

/// What one burst of pods took.
struct Burst {
    /// From the first pod's creation until the last gate is lifted.
    seconds: f64,
    /// From the first pod's creation until the last one's.
    creating: f64,
    cpu_seconds: f64,
    peak_megabytes: f64,
}

pub async fn measure(run: &Run, size: usize) -> Result<()> {
    // Each pod takes a node, and one node of every five is empty.
    let pods = (size / samples::ALL.len()).min(MOST_PODS) / PODS_OF_A_JOB * PODS_OF_A_JOB;
    let mut bursts = Vec::new();
    for _ in 0..run.rounds {
        bursts.push(burst(run, size, pods).await?);
    }
    let median_of = |figure: fn(&Burst) -> f64| median(bursts.iter().map(figure));
    let (seconds, creating) = (median_of(|one| one.seconds), median_of(|one| one.creating));
    let rates = Vec::from_iter(bursts.iter().map(|one| (pods as f64 / one.seconds).round()));
    let cpu = median_of(|one| one.cpu_seconds) / pods as f64;
    let peak = bursts.iter().map(|one| one.peak_megabytes).fold(0.0, f64::max);
    println!("  placement of {pods} pods, in jobs of {PODS_OF_A_JOB}");
    println!("    {seconds:.1} s until the last gate is lifted, {creating:.1} s of it creating");
    println!("    {:.0} pods a second, of {rates:?}", pods as f64 / seconds);
    println!("    {:.2} ms of the controller's CPU for each", cpu * 1e3);
    println!("    peak memory: {peak:.0} MB");
    Ok(())
}

/// Has a new controller place so many pods, and then removes them.
async fn burst(run: &Run, size: usize, pods: usize) -> Result<Burst> {
    let api = &run.api;
    let names = Vec::from_iter((0..pods).map(|number| format!("placed-{number}")));
    // Lifting a gate is the only patch of a pod itself.
    let writes = async || {
        let labels =
            [r#"resource="pods""#, r#"subresource="""#, r#"verb="PATCH""#, r#"code="200""#];
        anyhow::Ok(api.metrics().await?.sum("apiserver_request_total", &labels))
    };
    let last = writes().await? + pods as f64;
    let (controller, _) = controller::start(run, size, Timestamp::now()).await?;
    let (cpu, started) = (controller.cpu_seconds()?, Instant::now());
    // A job's pods are created at once, as its controller would create them.
    for (job, names) in names.as_chunks::<PODS_OF_A_JOB>().0.iter().enumerate() {
        let [a, b, c, d] = names.each_ref().map(|name| api.post(PODS, gated_pod(name, job)));
        tokio::try_join!(a, b, c, d)?;
    }
    let creating = started.elapsed().as_secs_f64();
    // Reading the metrics is costly for the API server, so that begins only near the end.
    let newest = format!("{PODS}/{}", names.last().context("the fleet is too small")?);
    let is_placed = async || Ok(api.get(&newest).await?["spec"]["schedulingGates"].is_null());
    until("the last pod to be placed", 100, is_placed).await?;
    until("every pod to be placed", 100, async || Ok(writes().await? >= last)).await?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu_seconds = controller.cpu_seconds()? - cpu;
    let peak_megabytes = controller.peak_megabytes()?;
    drop(controller);

    for claim in api.list(&format!("{CLAIMS}?labelSelector={GATE}")).await? {
        api.delete(&format!("{CLAIMS}/{}", text(&claim["metadata"]["name"]))).await?;
    }
    for name in names {
        api.delete(&format!("{PODS}/{name}")).await?;
    }
    Ok(Burst { seconds, creating, cpu_seconds, peak_megabytes })
}

/// A pod as admission leaves it.
fn gated_pod(name: &str, job: usize) -> Value {
    let mut pod = objects::pod(name, None);
    let request = json!({"acceleratorClass": CLASS, "count": samples::DEVICES});
    pod["metadata"]["annotations"] = json!({
        "request.polydra.dev/gpu": request.to_string(),
        "polydra.dev/job": format!("job-{job}"),
        "polydra.dev/job-size": PODS_OF_A_JOB.to_string(),
    });
    pod["spec"]["schedulingGates"] = json!([{"name": GATE}]);
    pod["spec"]["resourceClaims"] =
        json!([{"name": "gpu", "resourceClaimTemplateName": "made-by-polydra-at-placement"}]);
    pod
}
