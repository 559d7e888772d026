//! Carries out the plan, on several nodes at once.

mod migration;
mod node;
pub mod rollout;

use std::cell::Cell;

use futures::{StreamExt, stream};

pub use migration::Migration;

use super::plan::{NodePlan, Outcome};

/// Migrates the pending nodes, and sets each one's outcome. After a failure no further node is
/// begun, because its cause may well be the same on all of them.
pub async fn all(migration: &Migration<'_>, nodes: &mut [NodePlan], parallel: usize) {
    let pending: Vec<_> =
        nodes.iter_mut().filter(|plan| plan.outcome == Outcome::Pending).collect();
    let (total, ended, has_failed) = (pending.len(), Cell::new(0), Cell::new(false));
    let migrate = async |plan: &mut NodePlan| {
        if has_failed.get() {
            return;
        }
        // This is the outcome if a signal drops the future.
        (plan.outcome, plan.message) = (Outcome::Failed, "interrupted".into());
        match node::migrate(migration, &plan.name).await {
            Ok(text) => (plan.outcome, plan.message) = (Outcome::Done, text),
            Err(error) => {
                has_failed.set(true);
                plan.message = format!("{error:#}");
            }
        }
        ended.set(ended.get() + 1);
        let outcome = if plan.outcome == Outcome::Done { "done" } else { "failed" };
        eprintln!("{}: {outcome} ({}/{total}): {}", plan.name, ended.get(), plan.message);
    };
    stream::iter(pending).for_each_concurrent(parallel, migrate).await;
}
