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
/// The unit of CPU time in /proc, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub async fn at_rest(report: &mut Report) -> Result<()> {
    let agent = Process::agent("")?;
    agent.await_registration()?;
    sleep(SETTLE).await;
    let (agent_ids, loader_ids) = ([agent.id()?], children(agent.id()?)?);
    let percent = |ids: &[u32]| {
        let seconds = ids.iter().map(|id| cpu_seconds(*id)).sum::<Result<f64>>()?;
        anyhow::Ok(seconds / REST.as_secs_f64() * 100.0)
    };
    let writes_before = writes();
    let (agent_before, loaders_before) = (percent(&agent_ids)?, percent(&loader_ids)?);
    sleep(REST).await;
    let in_agent = percent(&agent_ids)? - agent_before;
    let in_loaders = percent(&loader_ids)? - loaders_before;
    let detail = format!("of a core, with {in_loaders:.2} % in the process that loads NVML");
    report.add("CPU at rest", (in_agent + in_loaders, 0.1), "%", &detail);
    let written = (writes() - writes_before) as f64;
    report.add("API writes at rest", (written, 0.0), "", "in two minutes");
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

/// The user and kernel time of a process and of its children that have ended.
fn cpu_seconds(id: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let fields = stat.rsplit_once(") ").context("no name")?.1.split(' ');
    Ok(fields.skip(11).take(4).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// Counts anyone's writes to the resources that an agent may write. The events and Node status
/// that kubelets write are left out.
fn writes() -> u64 {
    let resources = ["resourceslices", "resourceclaims", "acceleratornodes"];
    let nodes = writes_of("nodes") - writes_of(r#"nodes",scope="resource",subresource="status"#);
    let events =
        kubectl(&["get", "events", "-A", "--field-selector=source=polydra.dev", "-o=name"]);
    resources.map(writes_of).iter().sum::<u64>() + nodes + events.lines().count() as u64
}
