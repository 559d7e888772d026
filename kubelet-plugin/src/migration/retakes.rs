//! When our plugin registers its names again. The kubelet never says that we have lost one.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::device_plugin::Registered;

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
    /// every fence. `has_rival_moved` says that a rival is about to register or has just gone.
    pub fn is_due(&mut self, is_fenced: bool, has_rival_moved: bool, counts_differ: bool) -> bool {
        let was_fenced = std::mem::replace(&mut self.was_fenced, is_fenced);
        self.wrong = counts_differ.then(|| self.wrong.unwrap_or((Instant::now(), 0)));
        let overdue = self
            .wrong
            .as_mut()
            .filter(|(since, tries)| since.elapsed() > PATIENCE * 2_u32.pow((*tries).min(20)));
        let is_overdue = overdue.map(|(_, tries)| *tries += 1).is_some();
        is_overdue || if is_fenced { has_rival_moved } else { was_fenced }
    }

    /// The resources that the kubelet has from us since retake number `asked`, the latest. There
    /// are none during a fence, whose last retake is yet to be asked for.
    pub fn completed(&self, registered: &Registered, asked: u64) -> BTreeSet<String> {
        let current = registered.iter().filter(|(_, done)| !self.was_fenced && **done == asked);
        current.map(|(resource, _)| resource.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registration_that_was_asked_for_after_the_fence_completes_it() {
        let registered = |done| Registered::from([("acme.com/chip".into(), done)]);
        let mut retakes = Retakes::default();
        assert!(retakes.is_due(true, true, false));
        assert!(retakes.completed(&registered(1), 1).is_empty());
        assert!(retakes.is_due(false, false, false));
        assert!(retakes.completed(&registered(1), 2).is_empty());
        assert_eq!(retakes.completed(&registered(2), 2).len(), 1);
    }
}
