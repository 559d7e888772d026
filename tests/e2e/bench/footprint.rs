//! What the agent costs: memory, CPU, API writes and its image.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use polydra_e2e::*;
use tokio::time::sleep;

use crate::claims::Claims;
use crate::plugin::{Process, children};
use crate::report::Report;

const MB: f64 = 1e6;
const SETTLE: Duration = Duration::from_secs(20);
const REST: Duration = Duration::from_secs(120);
/// Of /proc, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub async fn at_rest(report: &mut Report) -> Result<()> {
    let agent = Process::agent("")?;
    agent.await_registration()?;
    sleep(SETTLE).await;
    let (own, loaders) = ([agent.id()?], children(agent.id()?)?);
    let percent = |ids: &[u32]| {
        let seconds = ids.iter().map(|id| cpu_seconds(*id)).sum::<Result<f64>>()?;
        anyhow::Ok(seconds / REST.as_secs_f64() * 100.0)
    };
    let before = (writes(), percent(&own)?, percent(&loaders)?);
    sleep(REST).await;
    let (own, loaders) = (percent(&own)? - before.1, percent(&loaders)? - before.2);
    let detail = format!("of a core, and {loaders:.2} % in the process that loads NVML");
    report.add("CPU at rest", (own, 0.2), "%", &detail);
    report.add("API writes at rest", ((writes() - before.0) as f64, 0.0), "", "in two minutes");
    memory("Memory at rest", &agent, report)
}

pub async fn after_churn(claims: &Claims, count: usize, report: &mut Report) -> Result<()> {
    let process = Process::agent("")?;
    let (agent, devices) = (process.connect().await?, NVIDIA.await_published(8));
    let churn = async |device: &String| {
        for _ in 0..count.div_ceil(devices.len()) {
            let claim = claims.allocate(device).await?;
            agent.prepare(&claim).await?;
            agent.unprepare(&claim).await?;
            claims.delete(&claim).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(devices.iter().map(churn)).await?;
    sleep(SETTLE).await;
    memory(&format!("Memory after {count} claims"), &process, report)
}

pub fn image(report: &mut Report) -> Result<()> {
    let archive = binaries().with_file_name("image/polydra.tar");
    let compressed = Command::new("gzip").arg("-c").arg(archive).output()?;
    ensure!(compressed.status.success(), "{}", String::from_utf8_lossy(&compressed.stderr));
    report.add("Image", (compressed.stdout.len() as f64 / MB, 25.0), "MB", "with gzip");
    Ok(())
}

fn memory(measure: &str, agent: &Process, report: &mut Report) -> Result<()> {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.id()?))?;
    let field = |name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
        anyhow::Ok(value.context(name)?.trim().parse::<f64>()? * 1024.0 / MB)
    };
    let detail =
        format!("{:.1} MB of it is code and {:.1} MB data", field("RssFile:")?, field("RssAnon:")?);
    report.add(measure, (field("VmRSS:")?, 15.0), "MB", &detail);
    Ok(())
}

/// In user and kernel mode, its own and that of its children that have ended.
fn cpu_seconds(id: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    Ok(fields.skip(11).take(4).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// By anyone, of all that an agent may write, but for the kubelets' events and status of Nodes.
fn writes() -> u64 {
    let resources = ["resourceslices", "resourceclaims", "acceleratornodes"];
    let nodes = writes_of("nodes") - writes_of(r#"nodes",scope="resource",subresource="status"#);
    let events =
        kubectl(&["get", "events", "-A", "--field-selector=source=polydra.dev", "-o=name"]);
    resources.map(writes_of).iter().sum::<u64>() + nodes + events.lines().count() as u64
}
