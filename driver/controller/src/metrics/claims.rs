//! Follows each claim from its creation to its first allocation, at a constant cost for each event.
//! Of a claim that is past that point, only a hash of its UID is kept.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::runtime::watcher::Event;
use polydra_kubernetes::objects::ResourceClaim;

use crate::claims::{WatchedClaim, WatchedData, class_of, our_results};

/// A creation time has whole seconds. If the watch reports a claim within this long of that time,
/// the moment of the report is the better estimate.
pub const JUST_CREATED: SignedDuration = SignedDuration::from_secs(2);

/// A claim that has never been allocated.
pub struct PendingClaim {
    pub since: Timestamp,
    /// The DeviceClasses of its requests and subrequests.
    pub classes: Vec<String>,
    /// Whether it was made for a pod. Any other claim may simply be unused.
    pub has_pod: bool,
}

/// How long a claim or a pod has waited for devices of ours.
#[derive(Debug, PartialEq)]
pub struct Wait {
    /// The DeviceClass of its first device.
    pub class: String,
    /// How long it was pending.
    pub seconds: f64,
}

/// Claims, by the hash of their UID.
#[derive(Default)]
struct Claims {
    pending: HashMap<u64, PendingClaim>,
    /// The claims that are not timed, because they have been or may have been allocated before.
    past: HashSet<u64>,
}

/// Times the claims of the whole cluster.
#[derive(Default)]
pub struct ClaimTimer {
    hasher: RandomState,
    known: Claims,
    /// During a list, the claims that it has yet to name.
    unlisted: Claims,
}

/// How the watch came to report a claim.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    /// In a list, so its last change may be long ago.
    Listed,
    /// Because it has just changed.
    Changed,
}

impl ClaimTimer {
    pub fn pending(&self) -> impl Iterator<Item = &PendingClaim> {
        self.known.pending.values().chain(self.unlisted.pending.values())
    }

    /// Applies an event of the watch of claims, and returns the allocation that it completes.
    pub fn apply(&mut self, event: &Event<WatchedClaim>, now: Timestamp) -> Option<Wait> {
        match event {
            Event::Init => {
                self.unlisted.pending.extend(self.known.pending.drain());
                self.unlisted.past.extend(self.known.past.drain());
            }
            Event::InitDone => self.unlisted = Claims::default(),
            Event::InitApply(claim) => return self.update(claim, now, Delivery::Listed),
            Event::Apply(claim) => return self.update(claim, now, Delivery::Changed),
            Event::Delete(claim) => {
                let key = self.hasher.hash_one(&claim.metadata.uid);
                self.known.pending.remove(&key);
                self.known.past.remove(&key);
            }
        }
        None
    }

    fn update(
        &mut self,
        claim: &ResourceClaim<WatchedData>,
        now: Timestamp,
        delivery: Delivery,
    ) -> Option<Wait> {
        let key = self.hasher.hash_one(&claim.metadata.uid);
        let before = self.known.pending.remove(&key).or_else(|| self.unlisted.pending.remove(&key));
        let is_past = self.known.past.contains(&key) || self.unlisted.past.remove(&key);
        if claim.is_allocated() {
            self.known.past.insert(key);
            let seconds = now.duration_since(before?.since).as_secs_f64().max(0.0);
            let class = class_of(claim, our_results(claim).next()?)?.to_owned();
            return Some(Wait { class, seconds });
        }
        let has_pod = claim.metadata.owner_references.iter().any(|owner| owner.kind == "Pod");
        // A listed claim that is not a pod's may have been allocated many times before.
        let is_new = !is_past && (delivery == Delivery::Changed || has_pod);
        let pending = before.or_else(|| {
            let created = claim.metadata.creation_timestamp.as_ref().filter(|_| is_new)?.0;
            let is_fresh =
                delivery == Delivery::Changed && now.duration_since(created) < JUST_CREATED;
            let since = if is_fresh { now } else { created };
            let classes = claim.spec.choices().map(|(_, choice)| choice.device_class_name.clone());
            Some(PendingClaim { since, classes: classes.collect(), has_pod })
        });
        match pending.filter(|_| claim.metadata.deletion_timestamp.is_none()) {
            Some(pending) => drop(self.known.pending.insert(key, pending)),
            None => drop(self.known.past.insert(key)),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use polydra_model::DRIVER;
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn small_after(seconds: f64) -> Wait {
        Wait { class: "b".into(), seconds }
    }

    /// A claim that was created at second 100. A pod owns it if its UID is `pod`.
    fn claim(uid: &str, allocated_by: Option<&str>) -> WatchedClaim {
        let owner = json!({"kind": if uid == "pod" { "Pod" } else { "Job" }});
        let allocation = allocated_by.map(
            |driver| json!({"devices": {"results": [{"driver": driver, "request": "gpu/small"}]}}),
        );
        let choices = json!([
            {"name": "big", "deviceClassName": "a"},
            {"name": "small", "deviceClassName": "b"},
        ]);
        let claim = json!({
            "metadata": {
                "uid": uid, "creationTimestamp": at(100).to_string(), "ownerReferences": [owner],
            },
            "spec": {"devices": {"requests": [{"name": "gpu", "firstAvailable": choices}]}},
            "status": {"allocation": allocation},
        });
        serde_json::from_value(claim).unwrap()
    }

    #[test]
    fn only_a_first_allocation_of_our_devices_is_timed() {
        let mut claims = ClaimTimer::default();
        let mut apply =
            |uid, driver, second| claims.apply(&Event::Apply(claim(uid, driver)), at(second));
        assert_eq!([apply("a", None, 101), apply("theirs", None, 101)], [None, None]);
        assert_eq!(apply("a", Some(DRIVER), 104), Some(small_after(3.0)));
        assert_eq!(apply("theirs", Some("other"), 104), None);
        assert_eq!([apply("a", None, 200), apply("a", Some(DRIVER), 300)], [None, None]);
        claims.apply(&Event::Delete(claim("a", None)), at(400));
        assert_eq!((claims.pending().count(), claims.known.past.len()), (0, 1));
    }

    #[test]
    fn a_list_loses_no_waiting_claim_and_keeps_no_deleted_one() {
        let mut claims = ClaimTimer::default();
        let mut list = |listed: Vec<WatchedClaim>, second| {
            let events = listed.into_iter().map(Event::InitApply);
            let events = [Event::Init].into_iter().chain(events).chain([Event::InitDone]);
            let timed = Vec::from_iter(events.filter_map(|event| claims.apply(&event, at(second))));
            (timed, claims.pending().count())
        };
        let (pod, old) = (claim("pod", None), claim("old", Some(DRIVER)));
        assert_eq!(list(vec![pod.clone()], 150), (vec![], 1));
        assert_eq!(list(vec![], 160), (vec![], 0));
        assert_eq!(list(vec![pod, old, claim("reused", None)], 170), (vec![], 1));
        let allocated = ["pod", "reused"].map(|uid| claim(uid, Some(DRIVER)));
        assert_eq!(list(allocated.into(), 180), (vec![small_after(80.0)], 0));
    }
}
