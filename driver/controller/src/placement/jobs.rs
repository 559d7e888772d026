//! The jobs whose pods wait for placement or have been placed.
//!
//! Each placed pod has its job's placement in an annotation, so a new leader learns all of this
//! from the pods and their owners.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use polydra_kubernetes::objects::Pod;
use tokio::time::Instant;

use super::job::{Job, Member, State};
use super::owner::{JobKey, job_of};
use crate::fleet::Fleet;

/// No pod need change when its job is scaled, so an unsettled job's owner is read this often.
const READ_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Jobs {
    pub by_key: BTreeMap<Rc<JobKey>, Job>,
    /// The job of each pod, by the pod's UID.
    keys: HashMap<String, Rc<JobKey>>,
    /// The jobs that may have pods which hold no devices yet. Only these are ever looked at.
    pub unsettled: BTreeSet<Rc<JobKey>>,
    /// During a list, the pods that the list has yet to name.
    unlisted: BTreeSet<String>,
}

impl Jobs {
    /// Takes a pod's latest state. Returns the UID of a pod that must now be read in full, if
    /// any: a gated pod whenever it changes, and a placed one that has no node yet once.
    pub fn update(&mut self, pod: &Pod, now: Instant) -> Option<String> {
        let uid = &pod.metadata.uid;
        self.unlisted.remove(uid);
        let Some(state) = State::of(pod) else { return self.remove(uid) };
        let (key, owner) = job_of(&pod.metadata);
        // A label can be edited, which moves the pod to another job.
        let old = self.take(uid, Some(&key));
        let key = self
            .by_key
            .get_key_value(&key)
            .map_or_else(|| Rc::new(key.clone()), |(key, _)| key.clone());
        self.keys.insert(uid.clone(), key.clone());
        self.unsettled.insert(key.clone());
        let job = self.by_key.entry(key.clone()).or_default();
        job.owner = owner.or(job.owner.take());
        let member =
            job.members.entry(uid.clone()).or_insert(old.unwrap_or_else(|| Member::new(pod, now)));
        let must_read = match (&member.state, state) {
            (State::Placed(..) | State::Succeeded(_), State::Gated) => false,
            (_, State::Gated) => true,
            (_, state) => {
                let is_on_its_way = matches!(state, State::Placed(..)) && !pod.is_bound();
                let is_news = !member.is_seen_placed;
                member.state = state;
                member.is_seen_placed = true;
                is_on_its_way && is_news && member.demand.is_none()
            }
        };
        must_read.then(|| uid.clone())
    }

    /// Forgets a pod. Its job may have been scaled down, so this returns a gated pod of that job to
    /// read again, along with the job's size.
    pub fn remove(&mut self, uid: &str) -> Option<String> {
        let key = self.keys.get(uid)?.clone();
        self.take(uid, None);
        self.unsettled.extend(self.by_key.contains_key(&key).then(|| key.clone()));
        Some(self.by_key.get(&key)?.gated().next()?.pod.uid.clone())
    }

    /// Takes a pod out of its job, unless that is `staying`.
    fn take(&mut self, uid: &str, staying: Option<&JobKey>) -> Option<Member> {
        let key = self.keys.get(uid).filter(|key| Some(&***key) != staying)?.clone();
        self.keys.remove(uid);
        let job = self.by_key.get_mut(&key)?;
        let member = job.members.remove(uid);
        if job.members.is_empty() {
            self.by_key.remove(&key);
            self.unsettled.remove(&key);
        }
        member
    }

    /// Ends the promises to pods that have their devices, and those that were made before
    /// `expired`. A job that has no promise left, and no pod that is gated or missing, is settled.
    pub fn settle(&mut self, fleet: &Fleet, expired: Option<Instant>) {
        self.unsettled.retain(|key| {
            let Some(job) = self.by_key.get_mut(key) else { return false };
            for member in job.members.values_mut() {
                let needs_no_room = match &member.state {
                    State::Gated => false,
                    State::Succeeded(_) => true,
                    State::Placed(_, claims) => {
                        Some(member.since) < expired
                            || claims.iter().all(|claim| fleet.is_allocated(&key.namespace, claim))
                    }
                };
                member.demand.take_if(|_| needs_no_room);
            }
            let is_open = |member: &Member| member.is_gated() || member.demand.is_some();
            let is_unsettled = job.missing() > 0 || job.members.values().any(is_open);
            if !is_unsettled {
                (job.shape, job.read_at) = (None, None);
            }
            is_unsettled
        });
    }

    /// One pod of each job that is due to be read again, and whether that job has never been read.
    pub fn due_for_reading(&self, now: Instant) -> Vec<(String, bool)> {
        let jobs = self.unsettled.iter().filter(|key| !key.id.is_one_pod());
        let due = jobs.filter_map(|key| self.by_key.get(key)).filter_map(|job| {
            let is_due = job.read_at.is_none_or(|time| now >= time + READ_INTERVAL);
            let placed =
                job.members.values().find(|member| matches!(member.state, State::Placed(..)));
            let member = job.gated().next().or(placed.filter(|_| job.missing() > 0))?;
            is_due.then(|| (member.pod.uid.clone(), job.read_at.is_none()))
        });
        due.collect()
    }

    pub fn unsettled_jobs(&self) -> impl Iterator<Item = (&Rc<JobKey>, &Job)> {
        self.unsettled.iter().filter_map(|key| Some((key, self.by_key.get(key)?)))
    }

    /// The job that a pod is in now.
    pub fn key_of(&self, uid: &str) -> Option<Rc<JobKey>> {
        self.keys.get(uid).cloned()
    }

    pub fn member_mut(&mut self, uid: &str) -> Option<&mut Member> {
        self.by_key.get_mut(self.keys.get(uid)?)?.members.get_mut(uid)
    }

    pub fn start_list(&mut self) {
        self.unlisted = self.keys.keys().cloned().collect();
    }

    /// Drops the pods that the list did not name.
    pub fn end_list(&mut self) {
        for uid in std::mem::take(&mut self.unlisted) {
            self.take(&uid, None);
        }
    }
}
