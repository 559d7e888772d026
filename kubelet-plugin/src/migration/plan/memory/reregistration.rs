//! When our endpoints must register again. The kubelet never says that another plugin has taken
//! one of our resource names.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::device_plugin::Registrations;

/// The Node's status follows our list well within this time, unless the kubelet no longer hears us.
/// This is a heuristic, and a needless registration is harmless. The time doubles with each try.
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DOUBLINGS: u32 = 20;

/// Decides when a new registration round begins.
#[derive(Default)]
pub struct Reregistration {
    /// Whether a vendor's plugin was competing for our resource names in the last pass.
    was_contested: bool,
    mismatch: Option<Mismatch>,
}

/// A time in which the Node's status has not shown the counts that we list.
#[derive(Clone, Copy)]
struct Mismatch {
    since: Instant,
    /// How many rounds it has caused.
    tries: u32,
}

impl Reregistration {
    /// Returns whether a new round begins. It must be called once in each pass.
    ///
    /// While the names are contested, a round begins whenever the vendor's plugin may have
    /// registered. One more follows when the contest ends, because a plugin that came and went
    /// unseen takes the resource with it.
    pub fn is_due(
        &mut self,
        is_contested: bool,
        may_vendor_have_registered: bool,
        counts_differ: bool,
        now: Instant,
    ) -> bool {
        let was_contested = std::mem::replace(&mut self.was_contested, is_contested);
        self.mismatch =
            counts_differ.then(|| self.mismatch.unwrap_or(Mismatch { since: now, tries: 0 }));
        if let Some(Mismatch { since, tries }) = &mut self.mismatch
            && now - *since > STATUS_TIMEOUT * 2_u32.pow((*tries).min(MAX_DOUBLINGS))
        {
            *tries += 1;
            return true;
        }
        if is_contested { may_vendor_have_registered } else { was_contested }
    }

    /// Returns the resources that have been registered in the `latest_round`. This is a proof and
    /// needs no timer: an endpoint reports its round once the kubelet has asked for its list.
    ///
    /// During a contest there are none, since its last round is yet to begin.
    pub fn completed(&self, registrations: &Registrations, latest_round: u64) -> BTreeSet<String> {
        (registrations.iter())
            .filter(|(_, round)| !self.was_contested && **round == latest_round)
            .map(|(resource, _)| resource.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registration_that_was_asked_for_after_the_fence_completes_it() {
        let registered = |round| Registrations::from([("acme.com/chip".into(), round)]);
        let (mut reregistration, now) = (Reregistration::default(), Instant::now());
        assert!(reregistration.is_due(true, true, false, now));
        assert!(reregistration.completed(&registered(1), 1).is_empty());
        assert!(reregistration.is_due(false, false, false, now));
        assert!(reregistration.completed(&registered(1), 2).is_empty());
        assert_eq!(reregistration.completed(&registered(2), 2).len(), 1);
    }

    #[test]
    fn counts_that_stay_wrong_cause_rounds_ever_more_seldom() {
        let (mut reregistration, start) = (Reregistration::default(), Instant::now());
        let rounds = (0..200).filter(|second| {
            reregistration.is_due(false, false, true, start + Duration::from_secs(*second))
        });
        assert_eq!(Vec::from_iter(rounds), [31, 61, 121]);
    }
}
