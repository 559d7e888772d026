//! Migrates one node: reads it, decides and acts, until it is done.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use polydra_kubernetes::ApiError;
use tokio::time::{Instant, timeout};

use super::migration::Migration;
use super::rollout;
use crate::migrate::api::is_retryable;
use crate::migrate::decide;
use crate::migrate::decide::affinity::{self, Exclusion};
use crate::migrate::decide::step::{Action, Step};
use crate::migrate::observed::view::{View, takeover_label};

/// How often the same action may be taken without a label changing in between.
const MAX_REPEATS: usize = 3;

/// Returns how the node is served now.
pub async fn migrate(migration: &Migration<'_>, name: &str) -> Result<String> {
    let mut run =
        NodeRun { migration, name, waiting: None, done: Vec::new(), problems: Vec::new() };
    let Ok(result) = timeout(migration.timeout, run.until_done()).await else {
        let awaited = run.waiting.map_or("the API server".into(), |waiting| waiting.awaited);
        let problems = run.problems.iter().map(|text| format!("; its agent says: {text}"));
        bail!("timed out waiting for {awaited}{}", problems.collect::<String>());
    };
    let served = result?;
    for action in &run.done {
        if let Action::Exclude(exclusion) = action {
            rollout::wait(migration, &exclusion.daemon_set).await;
        }
    }
    Ok(served)
}

/// What this run remembers of one node. A later run, which has forgotten it, only waits longer.
struct NodeRun<'a> {
    migration: &'a Migration<'a>,
    name: &'a str,
    waiting: Option<Waiting>,
    /// The actions that have succeeded, in order.
    done: Vec<Action>,
    /// The problems that the agent last reported, for the message of a timeout.
    problems: Vec<String>,
}

struct Waiting {
    awaited: String,
    since: Instant,
}

impl NodeRun<'_> {
    async fn until_done(&mut self) -> Result<String> {
        let Migration { cluster, goal, daemon_sets, .. } = self.migration;
        loop {
            let view = match cluster.view(self.name, daemon_sets).await {
                Ok(view) => view,
                Err(error) => {
                    self.pause_if_retryable(error).await?;
                    continue;
                }
            };
            let problems = view.status.problems.iter();
            self.problems = problems.map(|problem| problem.message.clone()).collect();
            let has_restarted = self.done.iter().any(|done| matches!(done, Action::Restart { .. }));
            let due = match decide::next(goal, &view, has_restarted) {
                Step::Now(action) => Some(action),
                Step::After { awaited, delay, action } => {
                    (self.wait_for(awaited) >= delay).then_some(action)
                }
                Step::Wait(awaited) => {
                    self.wait_for(awaited);
                    None
                }
            };
            match due {
                None => self.migration.pause().await,
                Some(Action::Finish(text)) => return Ok(text),
                Some(Action::Fail(text)) => bail!(text),
                Some(action) => self.attempt(&view, action).await?,
            }
        }
    }

    async fn attempt(&mut self, view: &View, action: Action) -> Result<()> {
        self.check_not_undone(&action)?;
        if let Err(error) = self.act(view, &action).await {
            let retried = self.pause_if_retryable(error).await;
            return retried.map_err(|error| anyhow!("cannot {}: {error}", action.describe()));
        }
        eprintln!("{}: {}", self.name, action.describe());
        self.waiting = None;
        self.done.push(action);
        Ok(())
    }

    async fn act(&self, view: &View, action: &Action) -> Result<(), ApiError> {
        let cluster = self.migration.cluster;
        match action {
            Action::Edit(edit) => {
                cluster.edit(&view.node, edit).await?;
                for exclusion in self.migration.to_restore {
                    // Restoring the affinity restarts the plugin, so it is done now and not just
                    // after the plugin has begun to serve this node. The end of the run tries
                    // again, and reports a failure.
                    if edit.labels.get(&takeover_label(&exclusion.family)) == Some(&None) {
                        rollout::restore(self.migration, exclusion).await.ok();
                    }
                }
                Ok(())
            }
            Action::Exclude(Exclusion { daemon_set, family }) => {
                let set = view.daemon_sets.get(daemon_set);
                match set.zip(set.and_then(|set| affinity::exclusion(set, family))) {
                    Some((set, patch)) => cluster.patch_daemon_set(set, patch).await,
                    None => Ok(()),
                }
            }
            Action::Restart { namespace, pod, uid } => {
                cluster.delete_pod(namespace, pod, uid).await
            }
            Action::Finish(_) | Action::Fail(_) => Ok(()),
        }
    }

    /// Returns the error unless reading the node again may get past it.
    async fn pause_if_retryable(&mut self, error: ApiError) -> Result<(), ApiError> {
        if !is_retryable(&error) {
            return Err(error);
        }
        if error.is_transient() {
            self.wait_for(format!("the API server ({error})"));
        }
        self.migration.pause().await;
        Ok(())
    }

    /// Returns how long the run has been waiting for this same thing. A new one is printed.
    fn wait_for(&mut self, awaited: String) -> Duration {
        self.waiting.take_if(|waiting| waiting.awaited != awaited);
        let waiting = self.waiting.get_or_insert_with(|| {
            eprintln!("{}: waiting for {awaited}", self.name);
            Waiting { awaited, since: Instant::now() }
        });
        waiting.since.elapsed()
    }

    /// Fails if this run has made the change already. Fighting an operator that undoes it would
    /// restart the vendor's plugin without end.
    fn check_not_undone(&self, action: &Action) -> Result<()> {
        let is_repeat = self.done.iter().any(|done| match (done, action) {
            (Action::Edit(done), Action::Edit(edit)) => {
                edit.labels.iter().any(|(key, value)| done.labels.get(key) == Some(value))
            }
            _ => done == action,
        });
        // The taint may be held and released several times, but not without end.
        let sets_label =
            |done: &Action| matches!(done, Action::Edit(edit) if !edit.labels.is_empty());
        let since_last_label = self.done.iter().rev().take_while(|done| !sets_label(done));
        if is_repeat || since_last_label.filter(|done| *done == action).count() >= MAX_REPEATS {
            bail!(
                "something undid this change: {}. Make it in the operator or tool that manages \
                 the object, and run this again",
                action.describe()
            );
        }
        Ok(())
    }
}
