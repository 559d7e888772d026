//! Supervises the agent's long-running tasks.
//!
//! Every task is meant to run until the agent stops. If one returns or panics, the agent exits and
//! names it, and the kubelet restarts the container.

use std::convert::Infallible;

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use tokio::task::{Id, JoinError, JoinSet};

/// A set of named tasks. Dropping it aborts them.
#[derive(Default)]
pub struct Tasks {
    running: JoinSet<Result<()>>,
    names: Vec<(Id, String)>,
}

impl Tasks {
    /// Starts a task. `name` completes the sentence "the task NAME failed".
    pub fn spawn(&mut self, name: &str, task: impl Future<Output = Result<()>> + Send + 'static) {
        self.spawn_boxed(name, Box::pin(task));
    }

    /// Takes a box, so that the executor's code is compiled once and not for each type of task.
    fn spawn_boxed(&mut self, name: &str, task: BoxFuture<'static, Result<()>>) {
        self.names.push((self.running.spawn(task).id(), name.to_owned()));
    }

    /// Waits until any task ends, and returns an error that says which one did, and how.
    ///
    /// With no tasks it waits for ever. It is safe to cancel.
    pub async fn first_failure(&mut self) -> Result<Infallible> {
        let Some(ended) = self.running.join_next_with_id().await else {
            return std::future::pending().await;
        };
        let (id, cause) = match ended {
            Ok((id, outcome)) => (id, outcome.err()),
            Err(panic) => (panic.id(), Some(panic.into())),
        };
        let named = self.names.iter().find(|(task, _)| *task == id);
        let name = named.map_or("", |(_, name)| name);
        Err(match cause {
            Some(cause) => cause.context(format!("the task {name:?} failed")),
            None => anyhow!("the task {name:?} ended unexpectedly"),
        })
    }

    /// Aborts every task, and waits until all have stopped.
    pub async fn shutdown(&mut self) {
        self.running.shutdown().await;
    }
}

/// Runs blocking work, such as file I/O, off the runtime's only thread.
///
/// A panic in `work` resumes in the caller. Dropping the future does not stop the work.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The work is cancelled only when the runtime shuts down, which drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_failure_names_the_task_that_ended_failed_or_panicked() {
        for (task, start, end) in [
            (async { Ok(()) }.boxed(), r#"the task "second" ended"#, "unexpectedly"),
            (async { Err(anyhow!("no disk")) }.boxed(), r#"the task "second" failed"#, "no disk"),
            (async { panic!("a bug") }.boxed(), r#"the task "second" failed"#, r#""a bug""#),
        ] {
            let mut tasks = Tasks::default();
            tasks.spawn("first", std::future::pending());
            tasks.spawn("second", task);
            let failure = format!("{:#}", tasks.first_failure().await.unwrap_err());
            assert!(failure.starts_with(start) && failure.ends_with(end), "{failure}");
        }
    }
}
