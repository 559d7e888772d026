//! The kubelet gives up on a call after 45 seconds, and its event then says only that. Our own
//! deadline comes first, however many devices a claim has and however its waits add up.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

const BUDGET: Duration = Duration::from_secs(40);

/// What the work has stored by then stands, and the kubelet's next call goes on from there.
pub async fn keep<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(BUDGET, work).await.with_context(|| {
        format!(
            "the API server, the ledger and the devices together took more than {} s",
            BUDGET.as_secs()
        )
    })?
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
        let error = keep(steps).await.unwrap_err();
        assert!(error.to_string().contains("took more than 40 s"), "{error}");
        assert!(started.elapsed() < Duration::from_secs(45));
    }
}
