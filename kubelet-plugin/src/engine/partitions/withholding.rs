//! Keeps new claims off a device on which a partition could not be made.
//!
//! The scheduler takes the first partition that fits, so it would otherwise give the same one to
//! every claim. All of the device's free partitions are withheld, because the usual causes, such as
//! a process that has the device open, concern the whole device. Only an attempt can show that the
//! cause has gone, so they are offered again after a time, which doubles with each failure.

use std::collections::BTreeMap;
use std::time::Duration;

use polydra_model::{Problem, bounded};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::state::inventory::{Inventory, ProblemSource};

const SHORTEST: Duration = Duration::from_secs(2 * 60);
const LONGEST: Duration = Duration::from_secs(32 * 60);

/// A device's latest failure.
struct Failure {
    cause: String,
    length: Duration,
    until: Instant,
}

/// The failures by whole device. Clones share them.
#[derive(Clone, Default)]
pub struct Withholding(watch::Sender<BTreeMap<String, Failure>>);

impl Withholding {
    /// Withholds the device's partitions from now on.
    pub fn failed(&self, whole: &str, cause: &str) {
        let now = Instant::now();
        self.0.send_modify(|failures| {
            let length = match failures.get(whole) {
                // Claims that were allocated together, and the kubelet's retries, count once.
                Some(last) if now < last.until => last.length,
                Some(last) => LONGEST.min(last.length * 2),
                None => SHORTEST,
            };
            let failure = Failure { cause: cause.into(), length, until: now + length };
            failures.insert(whole.into(), failure);
        });
    }

    /// Forgets the device's failures, since a partition has been made on it.
    pub fn succeeded(&self, whole: &str) {
        self.0.send_if_modified(|failures| failures.remove(whole).is_some());
    }

    /// Keeps the devices that are withheld among the inventory's problems, from where the publisher
    /// and the node's status take them.
    pub async fn keep_reported(self, inventory: watch::Sender<Inventory>) -> anyhow::Result<()> {
        let mut failures = self.0.subscribe();
        loop {
            let (problems, next_end) = in_force(&failures.borrow_and_update());
            inventory.send_if_modified(|inventory| {
                inventory.set_problems(ProblemSource::Withholding, &problems)
            });
            let wake = next_end.unwrap_or_else(|| Instant::now() + LONGEST);
            timeout_at(wake, failures.changed()).await.unwrap_or(Ok(()))?;
        }
    }
}

/// A problem for each device that is withheld now, and the time at which the first of them ends.
fn in_force(failures: &BTreeMap<String, Failure>) -> (Vec<Problem>, Option<Instant>) {
    let now = Instant::now();
    let current = || failures.iter().filter(|(_, failure)| now < failure.until);
    let problem = |(device, Failure { cause, length, .. }): (&String, &Failure)| {
        let minutes = length.as_secs() / 60;
        let message = format!(
            "its free partitions are withheld for {minutes} minutes, because one could not be \
             made: {cause}"
        );
        Problem { device: Some(device.clone()), message: bounded::message(&message) }
    };
    (current().map(problem).collect(), current().map(|(_, failure)| failure.until).min())
}

#[cfg(test)]
mod tests {
    use polydra_families::Families;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_time_doubles_for_each_round_of_failures_up_to_a_limit_and_a_success_resets_it() {
        let families = Families::new(&Default::default());
        let device = format!("{}-0", families.iter().next().unwrap().name());
        let (sender, mut inventory) = watch::channel(Inventory::new(&families));
        let withholding = Withholding::default();
        tokio::spawn(withholding.clone().keep_reported(sender));
        let mut minutes_withheld = async || {
            let start = Instant::now();
            (0..3).for_each(|_| withholding.failed(&device, "it is busy"));
            for is_withheld in [true, false] {
                inventory.wait_for(|now| now.is_withheld(&device) == is_withheld).await.unwrap();
            }
            start.elapsed().as_secs() / 60
        };
        for expected in [2, 4, 8, 16, 32, 32] {
            assert_eq!(minutes_withheld().await, expected);
        }
        withholding.succeeded(&device);
        assert_eq!(minutes_withheld().await, 2);
    }
}
