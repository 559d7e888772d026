//! `polydra migrate`: moves nodes between a vendor's plugin, our device plugin and DRA.
//!
//! The agent is what moves the devices. This command writes the node labels that tell it to, takes
//! the vendor's plugin off the node or lets it back on, and waits.
//!
//! ```text
//! plan ─► ask ─► execute, for each node until it is done:  observe ─► decide ─► act
//! ```
//!
//! Each step is a function of what the cluster shows, so a run can stop anywhere and be repeated.

mod api;
mod args;
mod decide;
mod execute;
mod goal;
mod observed;
mod plan;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde_json::json;

use api::Cluster;
pub use args::Args;
use execute::{Migration, rollout};
use goal::Goal;
use plan::{ClusterPlan, Outcome, render};

use crate::flags::TableOrJson;
use crate::signals::unless_interrupted;

pub async fn run(args: &Args) -> Result<()> {
    let goal = &Goal::new(args)?;
    let cluster = &Cluster(args.cluster.connect().await?);
    let ClusterPlan { mut nodes, daemon_sets, mut held } =
        ClusterPlan::read(cluster, args, goal).await?;
    let to_restore = &rollout::to_restore(goal, &daemon_sets);
    match args.output {
        TableOrJson::Table => print(&render::plan(&nodes, to_restore))?,
        TableOrJson::Json if args.yes || args.dry_run => {}
        TableOrJson::Json => eprint!("{}", render::plan(&nodes, to_restore)),
    }
    let is_pending = nodes.iter().any(|node| node.outcome == Outcome::Pending);
    let mut result = Ok(());
    if !args.dry_run && (is_pending || !held.is_empty() || !to_restore.is_empty()) {
        ensure!(args.yes || confirm()?, "nothing was changed; answer y, or give --yes");
        let daemon_sets = daemon_sets.keys().cloned().collect();
        let migration = Migration { cluster, goal, daemon_sets, to_restore, timeout: args.timeout };
        let work = async {
            execute::all(&migration, &mut nodes, args.parallel.get()).await;
            rollout::finish(&migration).await
        };
        result = unless_interrupted(work).await;
        let failed = nodes.iter().filter(|node| node.outcome == Outcome::Failed);
        held.extend(failed.map(|node| node.name.clone()));
        stream::iter(&held).for_each_concurrent(None, |node| migration.release_taint(node)).await;
    }
    print(&match args.output {
        TableOrJson::Table => format!("\n{}\n", render::summary(&nodes)),
        TableOrJson::Json => format!("{:#}\n", json!({"to": goal.to, "nodes": nodes})),
    })?;
    result?;
    let left: String = (nodes.iter())
        .filter(|node| matches!(node.outcome, Outcome::Skipped | Outcome::Failed))
        .map(|node| format!("\n  {}: {}", node.name, node.message))
        .collect();
    let verb = if args.dry_run { "would not be migrated" } else { "not migrated" };
    ensure!(left.is_empty(), "{verb}:{left}");
    Ok(())
}

fn confirm() -> Result<bool> {
    eprint!("\nGo ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Ignores a broken pipe. A reader that has gone must neither stop a migration nor turn its failure
/// into success.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
