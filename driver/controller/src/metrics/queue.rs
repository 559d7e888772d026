//! Times each pod from its creation until one of its claims has our devices for it.
//!
//! Unlike a claim's own wait, this includes the time behind a scheduling gate, as in a queue of
//! Kueue's or while a job waits for room.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use k8s_openapi::jiff::Timestamp;
use kube::runtime::watcher::Event;
use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::watch::Watched;

use super::claims::{JUST_CREATED, Wait};
use crate::claims::{WatchedClaim, class_of, our_results};

#[derive(Default)]
pub struct QueueTimer {
    hasher: RandomState,
    /// When each pod that has yet to start was created, by the hash of its UID. It is `None` for a
    /// pod that has been timed.
    waiting: HashMap<u64, Option<Timestamp>>,
}

impl QueueTimer {
    /// A pod stays until it starts, because the watch of claims may lag behind its binding.
    pub fn apply_pod(&mut self, event: &Event<Watched<Pod>>, now: Timestamp) {
        let (pod, is_gone) = match event {
            Event::Init => return self.waiting.clear(),
            Event::InitDone => return,
            Event::Apply(pod) | Event::InitApply(pod) => (pod, false),
            Event::Delete(pod) => (pod, true),
        };
        let key = self.hasher.hash_one(&pod.metadata.uid);
        if is_gone || !["", "Pending"].contains(&pod.status.phase.as_str()) {
            self.waiting.remove(&key);
        } else if let Some(created) =
            pod.metadata.creation_timestamp.as_ref().filter(|_| !pod.is_bound())
        {
            let is_fresh = now.duration_since(created.0) < JUST_CREATED;
            self.waiting.entry(key).or_insert(Some(if is_fresh { now } else { created.0 }));
        }
    }

    /// Returns the wait of each pod for which this event of a claim ends it.
    pub fn apply_claim(&mut self, event: &Event<WatchedClaim>, now: Timestamp) -> Vec<Wait> {
        let Event::Apply(claim) = event else { return Vec::new() };
        let Some(class) = our_results(claim).next().and_then(|result| class_of(claim, result))
        else {
            return Vec::new();
        };
        let wait = |uid: String| {
            let since = self.waiting.get_mut(&self.hasher.hash_one(uid))?.take()?;
            Some(Wait {
                class: class.into(),
                seconds: now.duration_since(since).as_secs_f64().max(0.0),
            })
        };
        claim.pod_uids().into_iter().filter_map(wait).collect()
    }
}

#[cfg(test)]
mod tests {
    use polydra_model::DRIVER;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_is_timed_once_even_if_its_binding_is_seen_before_its_claim() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let pod = |node: &str, phase: &str| {
            let metadata = json!({"uid": "pod", "creationTimestamp": at(100).to_string()});
            let (spec, status) = (json!({"nodeName": node}), json!({"phase": phase}));
            let pod = json!({"metadata": metadata, "spec": spec, "status": status});
            Event::Apply(from_value(pod).unwrap())
        };
        let claim = json!({
            "spec": {"devices": {"requests": [{"name": "gpu", "deviceClassName": "a"}]}},
            "status": {
                "allocation": {"devices": {"results": [{"driver": DRIVER, "request": "gpu"}]}},
                "reservedFor": [{"resource": "pods", "uid": "pod"}],
            },
        });
        let (claim, mut timer) = (Event::Apply(from_value(claim).unwrap()), QueueTimer::default());
        timer.apply_pod(&pod("", "Pending"), at(150));
        timer.apply_pod(&pod("node", "Pending"), at(400));
        assert_eq!(
            timer.apply_claim(&claim, at(400)),
            [Wait { class: "a".into(), seconds: 300.0 }]
        );
        timer.apply_pod(&pod("", "Pending"), at(401));
        assert_eq!(timer.apply_claim(&claim, at(402)), []);
        timer.apply_pod(&pod("node", "Running"), at(403));
        assert!(timer.waiting.is_empty());
    }
}
