//! What the samples' agents write and read when all of them restart and nothing has changed.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::Run;
use crate::agent::{Agent, USEFUL_WINDOW};
use crate::samples::{self, ALL, node_name};

/// All that an agent's role lets it write or read.
const RESOURCES: [&str; 8] = [
    "nodes",
    "acceleratornodes",
    "resourceslices",
    "resourceclaims",
    "events",
    "deviceclasses",
    "pods",
    "daemonsets",
];

pub async fn measure(run: &Run) -> Result<()> {
    let start = async || {
        let names = Vec::from_iter((0..ALL.len()).map(node_name));
        let agents = try_join_all(names.iter().map(|name| Agent::start(run, name))).await?;
        sleep(Duration::from_secs(USEFUL_WINDOW + 15)).await;
        anyhow::Ok(agents)
    };
    let agents = start().await?;
    samples::until_useful(run).await?;
    let before = run.api.metrics().await?;
    drop(agents);
    let _agents = start().await?;
    let after = run.api.metrics().await?;

    let (mut writes, mut bytes) = (Vec::new(), 0.0);
    for resource in RESOURCES {
        let rise = |name, verb: &str, more: &[&str]| {
            let (resource, verb) = (format!("resource=\"{resource}\""), format!("verb=\"{verb}\""));
            let labels = [&[&*resource, &*verb], more].concat();
            after.sum(name, &labels) - before.sum(name, &labels)
        };
        let verbs = ["POST", "PUT", "PATCH", "APPLY", "DELETE"];
        let count: f64 = verbs
            .iter()
            .map(|verb| rise("apiserver_request_total", verb, &[r#"dry_run="""#]))
            .sum();
        writes.extend((count > 0.0).then(|| format!("{count} of {resource}")));
        bytes += ["GET", "LIST"]
            .iter()
            .map(|verb| rise("apiserver_response_sizes_sum", verb, &[]))
            .sum::<f64>();
    }
    let writes = if writes.is_empty() { "none".into() } else { writes.join(", ") };
    println!("  restart of {} agents", ALL.len());
    println!("    writes: {writes}");
    println!("    read by each: {:.0} kB", bytes / 1e3 / ALL.len() as f64);
    Ok(())
}
