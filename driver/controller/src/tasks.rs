//! The controller's endless tasks, and their supervision.
//!
//! No task is spawned. All of them are polled by the future that supervises them, so a panic in
//! one ends the process, and dropping that future stops them all at once.

use futures::FutureExt;
use futures::future::{LocalBoxFuture, select_all};

/// Work that should never end.
pub struct Task(LocalBoxFuture<'static, TaskEnded>);

/// A task has ended, so the controller can no longer do its job.
#[derive(Debug, thiserror::Error)]
#[error("{0} ended")]
pub struct TaskEnded(&'static str);

impl Task {
    /// `name` completes the message "NAME ended".
    pub fn new(name: &'static str, work: impl Future<Output = ()> + 'static) -> Self {
        Self(work.map(move |()| TaskEnded(name)).boxed_local())
    }
}

/// Runs the tasks, of which there must be at least one, until the first of them ends.
pub async fn supervise(tasks: Vec<Task>) -> TaskEnded {
    let (ended, ..) = select_all(tasks.into_iter().map(|Task(work)| work)).await;
    ended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_task_that_ends_is_named() {
        let tasks =
            vec![Task::new("endless", std::future::pending()), Task::new("short", async {})];
        assert_eq!(supervise(tasks).await.to_string(), "short ended");
    }
}
