//! Carries out one node's steps: look, decide, act, until it is done.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use polydra_slices::ApiError;
use tokio::time::{Instant, sleep, timeout};

use super::api::{Cluster, is_retryable};
use super::args::Goal;
use super::step::{self, Action, Edit, Step};
use super::view::{self, HOLD, View};
use super::{daemon_set, rollout};

const LONGEST_POLL: Duration = Duration::from_secs(1);
const MOST_TRIES: usize = 3;
const RELEASE_DEADLINE: Duration = Duration::from_secs(10);

pub struct Driver<'a> {
    pub cluster: &'a Cluster,
    pub goal: &'a Goal,
    /// The vendors' DaemonSets.
    pub daemon_sets: BTreeSet<String>,
    /// Of those, the ones to restore with the last node, each with its family.
    pub to_restore: &'a [(&'a str, &'a str)],
    pub timeout: Duration,
}

/// What one run remembers of a node. A run that has forgotten it only waits longer.
#[derive(Default)]
struct Progress {
    /// What it waits for, and since when.
    waiting: Option<(String, Instant)>,
    done: Vec<Action>,
    problems: Vec<String>,
}

impl Driver<'_> {
    /// Says how the node is served now.
    pub async fn migrate(&self, node: &str) -> Result<String> {
        let mut progress = Progress::default();
        let result = timeout(self.timeout, self.run(node, &mut progress)).await;
        for action in progress.done.iter().filter(|_| matches!(result, Ok(Ok(_)))) {
            if let Action::Exclude { daemon_set, .. } = action {
                rollout::wait(self, daemon_set).await;
            }
        }
        result.unwrap_or_else(|_| {
            let what = progress.waiting.map_or("the API server".into(), |(what, _)| what);
            let problems = progress.problems.iter().map(|text| format!("; its agent says: {text}"));
            Err(anyhow!("timed out waiting for {what}{}", problems.collect::<String>()))
        })
    }

    /// Leaves to the agent a taint that would otherwise keep pods off the node for good.
    pub async fn release(&self, name: &str) {
        let attempt = async || {
            let node = self.cluster.node(name).await?;
            match view::taint(&node) {
                Some(HOLD) => self.cluster.edit(&node, &Edit::default()).await,
                _ => Ok(()),
            }
        };
        let patiently = async {
            loop {
                match attempt().await {
                    Err(error) if is_retryable(&error) => sleep(self.poll()).await,
                    result => return result.is_ok(),
                }
            }
        };
        if timeout(RELEASE_DEADLINE, patiently).await != Ok(true) {
            eprintln!("{name}: may still be tainted; run this again");
        }
    }

    pub fn poll(&self) -> Duration {
        LONGEST_POLL.min(self.goal.period / 4)
    }

    async fn run(&self, node: &str, progress: &mut Progress) -> Result<String> {
        loop {
            let view = match self.cluster.view(node, &self.daemon_sets).await {
                Ok(view) => view,
                Err(error) => {
                    self.bear(node, error, progress).await?;
                    continue;
                }
            };
            progress.problems = view.status.problems.iter().map(|p| p.message.clone()).collect();
            let restarted = progress.done.iter().any(|done| matches!(done, Action::Restart { .. }));
            let due = match step::next(self.goal, &view, restarted) {
                Step::Now(action) => Some(action),
                Step::After(what, delay, action) => {
                    (progress.wait(node, what) >= delay).then_some(action)
                }
                Step::Wait(what) => {
                    progress.wait(node, what);
                    None
                }
            };
            match due {
                None => sleep(self.poll()).await,
                Some(Action::Finish(text)) => return Ok(text),
                Some(Action::Fail(text)) => bail!(text),
                Some(action) => {
                    progress.refuse_repeat(&action)?;
                    match self.act(&view, &action).await {
                        Ok(()) => progress.did(node, action),
                        Err(error) => (self.bear(node, error, progress).await)
                            .map_err(|error| anyhow!("cannot {}: {error}", action.describe()))?,
                    }
                }
            }
        }
    }

    async fn act(&self, view: &View, action: &Action) -> Result<(), ApiError> {
        match action {
            Action::Edit(edit) => {
                self.cluster.edit(&view.node, edit).await?;
                for (key, family) in self.to_restore {
                    // Now, lest the plugin restart just after it has begun to serve this node. The
                    // end of the run tries again, and reports a failure.
                    if edit.labels.get(&view::takeover_label(family)) == Some(&None) {
                        rollout::restore(self, key, family).await.ok();
                    }
                }
                Ok(())
            }
            Action::Exclude { daemon_set: key, family } => {
                let set = view.daemon_sets.get(key);
                match set.zip(set.and_then(|set| daemon_set::exclusion(set, family))) {
                    Some((set, patch)) => self.cluster.patch_daemon_set(set, patch).await,
                    None => Ok(()),
                }
            }
            Action::Restart { namespace, pod, uid } => {
                self.cluster.delete_pod(namespace, pod, uid).await
            }
            Action::Finish(_) | Action::Fail(_) => Ok(()),
        }
    }

    async fn bear(&self, node: &str, error: ApiError, progress: &mut Progress) -> Result<()> {
        if !is_retryable(&error) {
            return Err(error.into());
        }
        if error.is_transient() {
            progress.wait(node, format!("the API server ({error})"));
        }
        sleep(self.poll()).await;
        Ok(())
    }
}

impl Progress {
    /// How long it has waited for just this.
    fn wait(&mut self, node: &str, what: String) -> Duration {
        self.waiting.take_if(|(last, _)| *last != what);
        let (_, since) = self.waiting.get_or_insert_with(|| {
            eprintln!("{node}: waiting for {what}");
            (what, Instant::now())
        });
        since.elapsed()
    }

    fn did(&mut self, node: &str, action: Action) {
        eprintln!("{node}: {}", action.describe());
        self.waiting = None;
        self.done.push(action);
    }

    /// Fighting an operator would restart the vendor's plugin without end.
    fn refuse_repeat(&self, action: &Action) -> Result<()> {
        let is_repeat = self.done.iter().any(|done| match (done, action) {
            (Action::Edit(done), Action::Edit(edit)) => {
                edit.labels.iter().any(|(key, value)| done.labels.get(key) == Some(value))
            }
            _ => done == action,
        });
        // The taint may come and go, but not without end.
        let sets_label =
            |done: &Action| matches!(done, Action::Edit(edit) if !edit.labels.is_empty());
        let since_progress = self.done.iter().rev().take_while(|done| !sets_label(done));
        if is_repeat || since_progress.filter(|done| *done == action).count() >= MOST_TRIES {
            bail!(
                "something undid this change: {}. Make it in the operator or tool that manages \
                 the object, and run this again",
                action.describe()
            );
        }
        Ok(())
    }
}
