//! `polydra migrate`: moves nodes between a vendor's plugin, our device plugin and DRA.
//!
//! ```text
//! survey ─► plan ─► ask ─► for each node, until done:  view ─► step ─► act
//! ```
//!
//! The agent moves the devices. We write its labels, take the vendor's plugin off the node or let
//! it back on, and wait. Each step follows from what the cluster shows, so a run can stop anywhere.

mod api;
mod args;
mod daemon_set;
mod drive;
mod hand_back;
mod owner;
mod plan;
mod render;
mod replicas;
mod rollout;
mod status;
mod step;
mod survey;
mod takeover;
#[cfg(test)]
mod tests;
mod view;
mod workloads;

use std::cell::Cell;
use std::io::{self, Write};

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use api::Cluster;
use args::Goal;
pub use args::{Args, Format, duration};
use drive::Driver;
use plan::{NodePlan, Outcome};
use survey::Survey;

pub fn run(args: &Args) -> Result<()> {
    let goal = Goal::new(args)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(migrate(args, &goal))
}

async fn migrate(args: &Args, goal: &Goal) -> Result<()> {
    let cluster = Cluster(args.cluster.connect().await?);
    let Survey { mut nodes, daemon_sets, mut held } = survey::survey(&cluster, args, goal).await?;
    let to_restore = &rollout::to_restore(goal, &daemon_sets);
    let sets: Vec<_> = to_restore.iter().map(|(key, _)| key.to_string()).collect();
    match args.output {
        Format::Table => print(&render::plan(&nodes, &sets))?,
        Format::Json if args.yes || args.dry_run => {}
        Format::Json => eprint!("{}", render::plan(&nodes, &sets)),
    }
    let is_pending = nodes.iter().any(|node| node.outcome == Outcome::Pending);
    let mut result = Ok(());
    if !args.dry_run && (is_pending || !held.is_empty() || !to_restore.is_empty()) {
        ensure!(args.yes || confirm()?, "nothing was changed; answer y, or give --yes");
        let daemon_sets = daemon_sets.keys().cloned().collect();
        let driver =
            Driver { cluster: &cluster, goal, daemon_sets, to_restore, timeout: args.timeout };
        let work = async {
            carry_out(&driver, &mut nodes, args.parallel.get()).await;
            rollout::finish(&driver).await
        };
        result = unless_interrupted(work).await;
        held.extend(nodes.iter().filter(|n| n.outcome == Outcome::Failed).map(|n| n.name.clone()));
        stream::iter(&held).for_each_concurrent(None, |node| driver.release(node)).await;
    }
    print(&match args.output {
        Format::Table => format!("\n{}\n", render::summary(&nodes)),
        Format::Json => format!("{:#}\n", json!({"to": goal.to, "nodes": nodes})),
    })?;
    result?;
    let left = nodes.iter().filter(|n| matches!(n.outcome, Outcome::Skipped | Outcome::Failed));
    let left: Vec<_> = left.map(|node| format!("\n  {}: {}", node.name, node.message)).collect();
    let verb = if args.dry_run { "would not be migrated" } else { "not migrated" };
    ensure!(left.is_empty(), "{verb}:{}", left.concat());
    Ok(())
}

/// After a failure no further node is begun: its cause may well be the same on all.
async fn carry_out(driver: &Driver<'_>, nodes: &mut [NodePlan], parallel: usize) {
    let pending: Vec<_> = nodes.iter_mut().filter(|n| n.outcome == Outcome::Pending).collect();
    let (total, ended, has_failed) = (pending.len(), Cell::new(0), Cell::new(false));
    let migrate = async |node: &mut NodePlan| {
        if has_failed.get() {
            return;
        }
        // What stands if this future is dropped.
        (node.outcome, node.message) = (Outcome::Failed, "interrupted".into());
        match driver.migrate(&node.name).await {
            Ok(text) => (node.outcome, node.message) = (Outcome::Done, text),
            Err(error) => {
                has_failed.set(true);
                node.message = format!("{error:#}");
            }
        }
        ended.set(ended.get() + 1);
        let word = if node.outcome == Outcome::Done { "done" } else { "failed" };
        eprintln!("{}: {word} ({}/{total}): {}", node.name, ended.get(), node.message);
    };
    stream::iter(pending).for_each_concurrent(parallel, migrate).await;
}

pub async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = work => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(anyhow!("interrupted; run the same command again to go on"))
}

fn confirm() -> Result<bool> {
    eprint!("\nGo ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A reader that has gone must neither stop a migration nor turn its failure into success.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
