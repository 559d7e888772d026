//! The time that one call of the kubelet may take.
//!
//! The kubelet gives up on a call after 45 seconds, and its event then says only that. Our own
//! deadline comes first, however many devices a claim has and however its waits add up. Each single
//! wait has a shorter deadline too, so that the pod's event can name the step that hangs.

use std::time::Duration;

use tokio::time::timeout;

use crate::engine::error::{EngineError, Result};

const BUDGET: Duration = Duration::from_secs(40);

/// Cancels `work` when the budget is spent. What it has stored by then stands, and the kubelet's
/// next call goes on from there.
pub async fn within_budget<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(BUDGET, work)
        .await
        .map_err(|cause| EngineError::OverBudget { budget: BUDGET, cause })?
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn steps_that_each_keep_their_deadline_still_end_before_the_kubelet_gives_up() {
        let started = Instant::now();
        let steps = async {
            for seconds in [9, 9, 19, 9, 9] {
                sleep(Duration::from_secs(seconds)).await;
            }
            Ok(())
        };
        let error = within_budget(steps).await.unwrap_err();
        assert!(error.to_string().contains("took more than 40 s"), "{error}");
        assert!(started.elapsed() < Duration::from_secs(45));
    }
}
