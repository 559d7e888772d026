//! The jobs whose pods wait for placement or have been placed.
//!
//! Nothing here must survive a restart. Each placed pod has its job's placement in an annotation,
//! so a list of the pods gives it all again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use polydra_api::placement::{GATE, Placement, REQUEST_PREFIX};
use polydra_kubernetes::PodReference;
use polydra_kubernetes::objects::Pod;
use tokio::time::Instant;

use super::demand::{Demand, Shape};
use super::owner::{JobKey, Owner, job_of};
use crate::fleet::Fleet;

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

#[derive(Default)]
pub struct Job {
    /// By UID. A pod that has failed or is being deleted is none, so it binds no other.
    pub members: BTreeMap<String, Member>,
    pub owner: Option<Owner>,
    /// How many pods run at once, if the owner or a pod says.
    pub size: Option<u32>,
    /// The shape of the pods that have yet to be created, and when room was kept for them.
    pub reserved: Option<(Rc<Shape>, Instant)>,
    /// Whether writes for the job are under way.
    pub is_busy: bool,
    /// How many attempts to place it have failed in a row.
    pub failures: u32,
    /// When the next attempt may follow a failed one.
    pub retry_at: Option<Instant>,
}

pub struct Member {
    pub pod: PodReference,
    pub state: State,
    /// When it came to that state. Reading it again does not count.
    pub since: Instant,
    /// Its DNS name within its namespace, or empty.
    pub host: String,
    /// `None` until the whole pod has been read, and once it has its devices.
    pub demand: Option<Result<Rc<Demand>, String>>,
    /// Counts the reads of the pod, so that the answer to an older one is known as such.
    pub reads: u32,
    /// The last event that it got, and when.
    pub told: Option<(String, Instant)>,
    /// Whether it shows an autoscaler what it waits for.
    pub is_signalled: bool,
    /// Whether the watch has shown it without its gate.
    pub is_seen_placed: bool,
}

pub enum State {
    Gated,
    /// It has these claims. From the moment of the decision it counts as this, although the watch
    /// goes on showing its gate for a while.
    Placed(Rc<Placement>, Vec<String>),
    Succeeded(Rc<Placement>),
}

impl State {
    /// `None` for a pod that is none of our business, or not yet: while a pod has another gate, a
    /// queue is holding it back, and may still change its node selector.
    fn of(pod: &Pod) -> Option<Self> {
        if pod.metadata.deletion_timestamp.is_some() {
            return None;
        }
        match &pod.spec.scheduling_gates[..] {
            [] => {}
            [gate] if gate.name == GATE && !pod.has_ended() => return Some(Self::Gated),
            _ => return None,
        }
        let placement = Rc::new(Placement::of(&pod.metadata.annotations)?);
        if pod.has_ended() {
            return (pod.status.phase == "Succeeded").then_some(Self::Succeeded(placement));
        }
        let is_ours =
            |name| pod.metadata.annotations.contains_key(&format!("{REQUEST_PREFIX}{name}"));
        let ours = pod.status.resource_claim_statuses.iter().filter(|claim| is_ours(&claim.name));
        let claims = ours.filter_map(|claim| claim.resource_claim_name.clone());
        Some(Self::Placed(placement, claims.collect()))
    }
}

impl Job {
    pub fn gated(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.is_gated())
    }

    /// The placement of each pod that has one and has not ended.
    pub fn placements(&self) -> impl Iterator<Item = &Rc<Placement>> {
        self.members.values().filter_map(|member| match &member.state {
            State::Placed(placement, _) => Some(placement),
            _ => None,
        })
    }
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
    /// `expired`. A job that has no promise left and no gated pod is settled.
    pub fn settle(&mut self, fleet: &Fleet, expired: Option<Instant>) {
        self.unsettled.retain(|key| {
            let Some(job) = self.by_key.get_mut(key) else { return false };
            job.reserved.take_if(|(_, since)| key.is_one_pod() || Some(*since) < expired);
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
            job.reserved.is_some() || job.members.values().any(is_open)
        });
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

impl Member {
    fn new(pod: &Pod, now: Instant) -> Self {
        let (hostname, subdomain) = (&pod.spec.hostname, &pod.spec.subdomain);
        let has_name = !hostname.is_empty() && !subdomain.is_empty();
        Self {
            pod: (&pod.metadata).into(),
            state: State::Gated,
            since: now,
            host: if has_name { format!("{hostname}.{subdomain}") } else { String::new() },
            demand: None,
            reads: 0,
            told: None,
            is_signalled: false,
            is_seen_placed: false,
        }
    }

    pub fn is_gated(&self) -> bool {
        matches!(self.state, State::Gated)
    }

    /// What it asks for, if that has been read and is valid.
    pub fn demand(&self) -> Option<&Rc<Demand>> {
        self.demand.as_ref()?.as_ref().ok()
    }
}
