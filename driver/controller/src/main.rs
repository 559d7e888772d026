//! `polydra-controller`, of which one instance leads.

mod cluster;
mod slice;
mod store;

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use futures::future::{LocalBoxFuture, select_all};

use cluster::Cluster;

/// A name, and work that never ends. If it does, the process exits.
type Task = (&'static str, LocalBoxFuture<'static, ()>);

/// What only the leader does.
fn leader_tasks(_cluster: &Cluster) -> Vec<Task> {
    vec![]
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.context("cannot start").and_then(|runtime| runtime.block_on(run())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("polydra-controller: {}", polydra_model::describe(error.as_ref()));
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let client = kube::Client::try_default().await.context("cannot reach the cluster")?;
    let (cluster, mut tasks) = Cluster::watch(client).await?;
    tasks.extend(leader_tasks(&cluster));
    let named = |(name, work): Task| Box::pin(async move { (work.await, name).1 });
    bail!("{} ended", select_all(tasks.into_iter().map(named)).await.0)
}
