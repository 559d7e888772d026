//! Has the supervisor's pod replaced when it does not run.
//!
//! An upgrade leaves that pod alone, to spare its daemons' clients. So a pod that was made during a
//! failed upgrade would keep its bad image for ever. The agent may not delete pods, but it can take
//! away the node label that the pod follows.

use std::time::Duration;

use tokio::time::Instant;

/// How long a pod has to start. It uses the agent's image, so it seldom has to pull one.
const PATIENCE: Duration = Duration::from_secs(90);
/// How long the label stays away, so that the DaemonSet's controller sees that.
const PAUSE: Duration = Duration::from_secs(10);
/// How often to look while the node wants a supervisor.
pub const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct SupervisorPod {
    missed_since: Option<Instant>,
}

impl SupervisorPod {
    /// Whether the label is to be taken away now. `is_missed` says that the node wants a supervisor
    /// and has none, in which case it has no daemon to lose either.
    pub fn is_due_for_replacement(&mut self, is_missed: bool, now: Instant) -> bool {
        let since = self.missed_since.filter(|since| now - *since < PATIENCE + PAUSE);
        self.missed_since = is_missed.then(|| since.unwrap_or(now));
        self.missed_since.is_some_and(|since| now - since >= PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_goes_for_a_while_each_time_that_no_supervisor_has_run_for_long() {
        let (mut pod, start) = (SupervisorPod::default(), Instant::now());
        for (seconds, is_missed, expected) in [
            (0, true, false),
            (80, false, false),
            (85, true, false),
            (170, true, false),
            (175, true, true),
            (180, true, true),
            (185, true, false),
            (275, true, true),
            (280, false, false),
        ] {
            let now = start + Duration::from_secs(seconds);
            assert_eq!(pod.is_due_for_replacement(is_missed, now), expected, "{seconds}");
        }
    }
}
