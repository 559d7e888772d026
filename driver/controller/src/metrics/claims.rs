//! Follows each claim from its creation to its first allocation, at a constant cost per event. Of
//! one that is past that, only a number is kept.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::runtime::watcher::Event;

use crate::claim::{self, Claim};

/// A time of creation is cut to the second. Within this of it, the time of the event is closer.
const JUST_NOW: SignedDuration = SignedDuration::from_secs(2);

pub struct Waiting {
    pub since: Timestamp,
    /// Those of its requests and subrequests.
    pub classes: Vec<String>,
    /// It was made for a pod. Any other may be unused.
    pub has_pod: bool,
}

#[derive(Default)]
struct Known {
    waiting: HashMap<u64, Waiting>,
    others: HashSet<u64>,
}

#[derive(Default)]
pub struct Claims {
    hasher: RandomState,
    known: Known,
    /// During a list, those that it has yet to name.
    unlisted: Known,
}

impl Claims {
    pub fn waiting(&self) -> impl Iterator<Item = &Waiting> {
        self.known.waiting.values().chain(self.unlisted.waiting.values())
    }

    /// For a first allocation of our devices: their class, and the seconds that it took.
    pub fn see(&mut self, event: &Event<Claim>, now: Timestamp) -> Option<(String, f64)> {
        match event {
            Event::Init => {
                self.unlisted.waiting.extend(self.known.waiting.drain());
                self.unlisted.others.extend(self.known.others.drain());
            }
            Event::InitDone => self.unlisted = Known::default(),
            Event::InitApply(claim) => return self.apply(claim, now, false),
            Event::Apply(claim) => return self.apply(claim, now, true),
            Event::Delete(claim) => {
                let key = self.hasher.hash_one(&claim.metadata.uid);
                self.known.waiting.remove(&key);
                self.known.others.remove(&key);
            }
        }
        None
    }

    fn apply(&mut self, claim: &Claim, now: Timestamp, is_live: bool) -> Option<(String, f64)> {
        let key = self.hasher.hash_one(&claim.metadata.uid);
        let waited = self.known.waiting.remove(&key).or_else(|| self.unlisted.waiting.remove(&key));
        let is_past = self.known.others.contains(&key) || self.unlisted.others.remove(&key);
        if claim::is_allocated(claim) {
            self.known.others.insert(key);
            let seconds = now.duration_since(waited?.since).as_secs_f64().max(0.0);
            return Some((claim.spec.class_of(claim::results(claim).next()?)?.to_owned(), seconds));
        }
        let has_pod = claim.metadata.owner_references.iter().flatten().any(|own| own.kind == "Pod");
        // One that is listed, and is not a pod's, may have been allocated many times before.
        let is_new = !is_past && (is_live || has_pod);
        let waiting = waited.or_else(|| {
            let created = claim.metadata.creation_timestamp.as_ref().filter(|_| is_new)?.0;
            let is_fresh = is_live && now.duration_since(created) < JUST_NOW;
            let classes = claim.spec.classes().map(|(_, class)| class.to_owned()).collect();
            Some(Waiting { since: if is_fresh { now } else { created }, classes, has_pod })
        });
        match waiting.filter(|_| claim.metadata.deletion_timestamp.is_none()) {
            Some(waiting) => drop(self.known.waiting.insert(key, waiting)),
            None => drop(self.known.others.insert(key)),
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

    /// Created at second 100. `pod` is the UID of one that a pod owns.
    fn claim(uid: &str, allocated_by: Option<&str>) -> Claim {
        let owner = json!({"apiVersion": "v1", "kind": if uid == "pod" { "Pod" } else { "Job" }, "name": "", "uid": ""});
        let allocation = allocated_by.map(
            |driver| json!({"devices": {"results": [{"driver": driver, "request": "gpu/small"}]}}),
        );
        let choices = json!([{"name": "big", "deviceClassName": "a"}, {"name": "small", "deviceClassName": "b"}]);
        let claim = json!({
            "metadata": {"uid": uid, "creationTimestamp": at(100).to_string(), "ownerReferences": [owner]},
            "spec": {"devices": {"requests": [{"name": "gpu", "firstAvailable": choices}]}},
            "status": {"allocation": allocation},
        });
        serde_json::from_value(claim).unwrap()
    }

    #[test]
    fn only_a_first_allocation_of_our_devices_is_timed() {
        let mut claims = Claims::default();
        let mut see =
            |uid, driver, second| claims.see(&Event::Apply(claim(uid, driver)), at(second));
        assert_eq!([see("a", None, 101), see("theirs", None, 101)], [None, None]);
        assert_eq!(see("a", Some(DRIVER), 104), Some(("b".into(), 3.0)));
        assert_eq!(see("theirs", Some("other"), 104), None);
        assert_eq!([see("a", None, 200), see("a", Some(DRIVER), 300)], [None, None]);
        claims.see(&Event::Delete(claim("a", None)), at(400));
        assert_eq!((claims.waiting().count(), claims.known.others.len()), (0, 1));
    }

    #[test]
    fn a_list_loses_no_waiting_claim_and_keeps_no_deleted_one() {
        let mut claims = Claims::default();
        let mut list = |listed: Vec<Claim>, second| {
            let events = listed.into_iter().map(Event::InitApply);
            let events = [Event::Init].into_iter().chain(events).chain([Event::InitDone]);
            let timed = Vec::from_iter(events.filter_map(|event| claims.see(&event, at(second))));
            (timed, claims.waiting().count())
        };
        let (pod, old) = (claim("pod", None), claim("old", Some(DRIVER)));
        assert_eq!(list(vec![pod.clone()], 150), (vec![], 1));
        assert_eq!(list(vec![], 160), (vec![], 0));
        assert_eq!(list(vec![pod, old, claim("reused", None)], 170), (vec![], 1));
        let allocated = ["pod", "reused"].map(|uid| claim(uid, Some(DRIVER)));
        assert_eq!(list(allocated.into(), 180), (vec![("b".into(), 80.0)], 0));
    }
}
