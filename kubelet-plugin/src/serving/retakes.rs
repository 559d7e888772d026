//! When our plugin registers its names again. The kubelet never says that we have lost one.

use std::time::Duration;

use tokio::time::Instant;

/// The node's status follows our list well within this, unless the kubelet no longer hears us.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Retakes {
    was_fenced: bool,
    /// Since when the counts have differed, and how often we have registered for that.
    wrong: Option<(Instant, u32)>,
}

impl Retakes {
    /// A rival that has come and gone unseen takes the resource with it, so one more is due after
    /// every fence.
    pub fn is_due(&mut self, is_fenced: bool, is_alert: bool, counts_differ: bool) -> bool {
        let was_fenced = std::mem::replace(&mut self.was_fenced, is_fenced);
        self.wrong = counts_differ.then(|| self.wrong.unwrap_or((Instant::now(), 0)));
        let overdue = self
            .wrong
            .as_mut()
            .filter(|(since, tries)| since.elapsed() > PATIENCE * 2_u32.pow((*tries).min(20)));
        let is_overdue = overdue.map(|(_, tries)| *tries += 1).is_some();
        is_overdue || if is_fenced { is_alert } else { was_fenced }
    }
}
