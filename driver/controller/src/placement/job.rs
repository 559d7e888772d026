//! One job, and each of its pods.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use polydra_api::placement::{GATE, Hardware, Placement, REQUEST_PREFIX};
use polydra_kubernetes::PodReference;
use polydra_kubernetes::objects::Pod;
use tokio::time::Instant;

use super::demand::{Demand, Shape};
use super::owner::{JobKey, Owner};

#[derive(Default)]
pub struct Job {
    /// By UID. A pod that has failed or is being deleted is none, so it binds no other.
    pub members: BTreeMap<String, Member>,
    pub owner: Option<Owner>,
    /// How many pods run at once, if the owner or a pod says.
    pub size: Option<u32>,
    /// The shape of the pod that was read last. Pods that have yet to be created are taken to have
    /// it too.
    pub shape: Option<Rc<Shape>>,
    /// When one of its pods, and so its owner, was last read.
    pub read_at: Option<Instant>,
    /// When it last got a decision.
    pub decided_at: Option<Instant>,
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
    pub created: Option<Time>,
    /// The UID of its controller, or empty.
    controller: String,
    /// Its DNS name within its namespace, or empty.
    pub host: String,
    /// `None` until the whole pod has been read, and once it has its devices.
    pub demand: Option<Result<Rc<Demand>, String>>,
    /// Counts the reads of the pod, so that the answer to an older one is known as such.
    pub reads: u32,
    /// The last event that it got, and when.
    pub told: Option<(String, Instant)>,
    /// Stands for what it shows autoscalers. `None` means that this is not known.
    pub signal: Option<String>,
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
    pub fn of(pod: &Pod) -> Option<Self> {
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

    /// How many pods a job that has begun has yet to create.
    pub fn missing(&self) -> u64 {
        let Some(placement) = self.placements().next() else { return 0 };
        let size = placement.pods.min(self.size.unwrap_or(u32::MAX));
        u64::from(size).saturating_sub(self.members.len() as u64)
    }

    /// The hardware of each pod of this run that has succeeded. Its results are part of the job's.
    pub fn succeeded_on<'a>(&'a self, key: &'a JobKey) -> impl Iterator<Item = &'a Hardware> {
        let controller = self.gated().map(|member| &member.controller).find(|uid| !uid.is_empty());
        self.members.values().filter_map(move |member| match &member.state {
            State::Succeeded(placement)
                if !key.id.is_named() || controller == Some(&member.controller) =>
            {
                Some(&placement.hardware)
            }
            _ => None,
        })
    }

    /// The placement of each pod that has one and has not ended.
    pub fn placements(&self) -> impl Iterator<Item = &Rc<Placement>> {
        self.members.values().filter_map(|member| match &member.state {
            State::Placed(placement, _) => Some(placement),
            _ => None,
        })
    }
}

impl Member {
    pub fn new(pod: &Pod, now: Instant) -> Self {
        let (hostname, subdomain) = (&pod.spec.hostname, &pod.spec.subdomain);
        let has_name = !hostname.is_empty() && !subdomain.is_empty();
        Self {
            pod: (&pod.metadata).into(),
            state: State::Gated,
            since: now,
            created: pod.metadata.creation_timestamp.clone(),
            controller: pod
                .metadata
                .controller()
                .map(|owner| owner.uid.clone())
                .unwrap_or_default(),
            host: if has_name { format!("{hostname}.{subdomain}") } else { String::new() },
            demand: None,
            reads: 0,
            told: None,
            signal: None,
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
