//! `polydra doctor`: what is wrong with the cluster or the install, and how to fix it.
//!
//! It first reads all [`Facts`], and each of the [`checks`] is a pure function of those. It stores
//! nothing: its only writes are the dry runs of [`probes`].

mod checks;
mod facts;
mod finding;
mod probes;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::facts::Facts;
use self::finding::{Finding, Status};
use super::agents;
use super::format::counted;
use crate::{cluster, flags};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agents: agents::Flags,

    #[command(flatten)]
    namespace: flags::Namespace,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    cluster: cluster::Flags,
}

#[derive(Serialize)]
struct Answer<'a> {
    findings: &'a [Finding],
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.cluster.connect().await?;
    let facts = Facts::read(&client, args.namespace.or_default(&client), &args.agents).await?;
    let findings = checks::run_all(&facts);
    let text = |wide| findings.iter().map(|finding| finding.text(wide)).collect();
    args.output.print(&Answer { findings: &findings }, text)?;
    let failed = findings.iter().filter(|finding| finding.status == Status::Failed).count();
    ensure!(failed == 0, "{} must be fixed", counted(failed, "finding"));
    Ok(())
}
