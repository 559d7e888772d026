//! When our plugin registers its names again. The kubelet never says that we have lost one.

use std::time::Duration;

use tokio::time::Instant;

/// The node's status follows our list well within this, unless the kubelet no longer hears us.
const PATIENCE: Duration = Duration::from_secs(30);
/// A kubelet that loses a rival drops our stream too, and refuses pods until we have registered again.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Retakes {
    was_fenced: bool,
    last_fenced: Option<Instant>,
    /// Since when the counts have differed, and how often we have registered for that.
    wrong: Option<(Instant, u32)>,
}

impl Retakes {
    /// A rival that has come and gone unseen takes the resource with it, so one more is due after
    /// every fence.
    pub fn is_due(&mut self, is_fenced: bool, is_alert: bool, counts_differ: bool) -> bool {
        let was_fenced = std::mem::replace(&mut self.was_fenced, is_fenced);
        if is_fenced || was_fenced {
            self.last_fenced = Some(Instant::now());
        }
        self.wrong = counts_differ.then(|| self.wrong.unwrap_or((Instant::now(), 0)));
        let overdue = self
            .wrong
            .as_mut()
            .filter(|(since, tries)| since.elapsed() > PATIENCE * 2_u32.pow((*tries).min(20)));
        let is_overdue = overdue.map(|(_, tries)| *tries += 1).is_some();
        is_overdue || if is_fenced { is_alert } else { was_fenced }
    }

    /// Whether pods must still be kept away after a fence.
    pub fn is_settling(&self) -> bool {
        self.last_fenced.is_some_and(|then| then.elapsed() < SETTLING)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pods_stay_away_until_the_last_registration_of_a_fence_has_settled() {
        let mut retakes = Retakes::default();
        assert!(!retakes.is_due(false, false, false) && !retakes.is_settling());
        retakes.is_due(true, false, false);
        advance(SETTLING * 2).await;
        assert!(retakes.is_due(false, false, false));
        advance(SETTLING / 2).await;
        assert!(!retakes.is_due(false, false, false) && retakes.is_settling());
        advance(SETTLING / 2).await;
        assert!(!retakes.is_settling());
    }
}
