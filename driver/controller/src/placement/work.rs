//! The requests that are under way, and how a decision becomes requests.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use polydra_api::classes::Spec;
use polydra_api::placement::{Placement, REFUSED_REASON, WAITING_REASON};
use polydra_kubernetes::{ApiError, Event};
use tokio::time::{Instant, sleep};

use super::channels::Need;
use super::edits::{Editor, PodEdits};
use super::fit::{hosts, job_rule};
use super::job::{Job, Member, State};
use super::jobs::Jobs;
use super::owner::JobKey;
use super::plan::{Decision, Wanted};
use super::requests::{Failure, Placing, Reading, Requests};
use super::survey::Offer;
use crate::cluster::Cluster;
use crate::pods::retry_delay;

/// A job that waits this long is shown to autoscalers. A shorter wait is not worth a new node.
const SIGNAL_AFTER: Duration = Duration::from_secs(10);
/// How long a namespace's waiting jobs go without claims, once a job that has room has been refused
/// its own. Those claims count against the same quota.
const SPARE_QUOTA_FOR: Duration = Duration::from_secs(120);
/// A pod's event is recorded again after this long, which renews it once it has expired.
const TELL_AGAIN: Duration = Duration::from_secs(300);

pub enum Answer {
    Read { uid: String, read: u32, attempt: u32, reading: Result<Option<Reading>, ApiError> },
    Wrote { job: Rc<JobKey>, is_signal: bool, outcome: Result<(), Failure> },
    Told { uid: String, is_recorded: bool },
}

pub struct Work {
    requests: Rc<Requests>,
    /// Until when each namespace's jobs show autoscalers nothing.
    short_of_quota: HashMap<String, Instant>,
    pub under_way: FuturesUnordered<LocalBoxFuture<'static, Answer>>,
}

impl Work {
    pub fn new(cluster: &Cluster) -> Self {
        let requests = Rc::new(Requests::new(cluster));
        Self { requests, short_of_quota: HashMap::new(), under_way: FuturesUnordered::new() }
    }

    /// Reads a pod in full, after the delay that `attempt` failures call for. Until a gated pod
    /// has been read, its job gets no decision.
    pub fn read(&self, jobs: &mut Jobs, uid: String, attempt: u32) {
        let Some(key) = jobs.key_of(&uid) else { return };
        let Some(job) = jobs.by_key.get_mut(&key) else { return };
        job.read_at = Some(Instant::now());
        let owner = job.owner.clone();
        let Some(member) = job.members.get_mut(&uid) else { return };
        member.reads += 1;
        if member.is_gated() {
            member.demand = None;
        }
        let (requests, pod, read) = (self.requests.clone(), member.pod.clone(), member.reads);
        self.start(async move {
            if let Some(failures) = attempt.checked_sub(1) {
                sleep(retry_delay(failures)).await;
            }
            let reading = Box::pin(requests.read(&pod, &key, owner.as_ref())).await;
            Answer::Read { uid, read, attempt, reading }
        });
    }

    /// Starts the writes for a decision. `class` is `None` only for a job that is refused.
    pub fn carry_out(
        &self,
        key: Rc<JobKey>,
        job: &mut Job,
        class: Option<&Spec>,
        decision: Decision,
    ) {
        let (event, wanted) = match (decision, class) {
            (Decision::Place { placement, pods }, Some(class)) => {
                let (channel, placement) = (Need::of(&key, &placement), Rc::new(placement));
                let edits = self.place(job, class, &placement, channel.as_ref(), pods);
                let placing = Placing { reason: placement.reason.clone(), channel };
                return self.write(key, job, edits, Some(placing));
            }
            (Decision::Wait { message, wanted }, _) => {
                (Event::warning(WAITING_REASON, message), wanted)
            }
            (Decision::Refuse(message), _) => {
                (Event::warning(REFUSED_REASON, message), Wanted::Nothing)
            }
            (Decision::Later(_) | Decision::Place { .. }, _) => return,
        };
        for member in job.members.values_mut().filter(|member| member.is_gated()) {
            self.tell(member, event.clone());
        }
        if let Some(class) = class {
            self.signal(key, job, class, wanted, &event.message);
        }
    }

    /// Makes a namespace's waiting jobs give up the claims that they have for autoscalers.
    pub fn spare_quota(&mut self, namespace: &str) {
        let now = Instant::now();
        self.short_of_quota.retain(|_, until| now < *until);
        self.short_of_quota.insert(namespace.into(), now + SPARE_QUOTA_FOR);
    }

    /// Brings what a waiting job shows autoscalers in line with what it wants.
    fn signal(&self, key: Rc<JobKey>, job: &mut Job, class: &Spec, wanted: Wanted, message: &str) {
        let now = Instant::now();
        let is_short = self.short_of_quota.get(&key.namespace).is_some_and(|until| now < *until);
        let wanted = if is_short { Wanted::Nothing } else { wanted };
        let signal = Some(match &wanted {
            Wanted::Nothing => String::new(),
            Wanted::AnyOfClass => key.class.clone(),
            Wanted::Nodes(offer, fabric) => format!("{} {fabric:?}", offer.hardware),
        });
        let mut edits = Vec::new();
        for member in job.members.values_mut().filter(|member| member.is_gated()) {
            let is_due = is_short || now >= member.since + SIGNAL_AFTER;
            if is_due && member.signal != signal {
                member.signal.clone_from(&signal);
                let editor = self.editor(class, member).filter(|editor| {
                    !matches!(wanted, Wanted::Nothing) || !editor.demand.made_claims.is_empty()
                });
                edits.extend(editor.map(|editor| editor.signal(&wanted, message)));
            }
        }
        if !edits.is_empty() {
            self.write(key, job, edits, None);
        }
    }

    fn place(
        &self,
        job: &mut Job,
        class: &Spec,
        placement: &Rc<Placement>,
        channel: Option<&Need>,
        pods: Vec<(String, Rc<Offer>)>,
    ) -> Vec<PodEdits> {
        let spans_hosts = placement.fabric.as_ref().is_some_and(|fabric| !fabric.is_empty());
        let rule = job_rule(&placement.hardware).filter(|_| spans_hosts);
        let hosts = rule.map(|_| hosts(job)).unwrap_or_default();
        let mut all = Vec::new();
        for (uid, offer) in pods {
            let Some(member) = job.members.get_mut(&uid) else { continue };
            let rank = hosts.iter().position(|host| *host == member.host);
            let model = &placement.hardware.model;
            let peers = rule.zip(rank).map(|(rule, rank)| (rule.variables)(model, rank, &hosts));
            let Some(editor) = self.editor(class, member) else { continue };
            let editor = Editor { channel, ..editor };
            let edits = editor.place(&offer, placement, peers.unwrap_or_default());
            let claims = edits.claims.iter().map(|(name, _)| name.clone());
            member.state = State::Placed(placement.clone(), claims.collect());
            member.since = Instant::now();
            all.push(edits);
        }
        all
    }

    fn editor<'a>(&self, class: &'a Spec, member: &'a Member) -> Option<Editor<'a>> {
        let version = self.requests.limited.cluster.api.version();
        Some(Editor { version, class, pod: &member.pod, demand: member.demand()?, channel: None })
    }

    /// `placing` is `None` if the edits are only a signal to autoscalers.
    fn write(
        &self,
        key: Rc<JobKey>,
        job: &mut Job,
        edits: Vec<PodEdits>,
        placing: Option<Placing>,
    ) {
        job.is_busy = true;
        let requests = self.requests.clone();
        self.start(async move {
            let outcome = requests.carry_out(&edits, placing.as_ref()).await;
            Answer::Wrote { job: key, is_signal: placing.is_none(), outcome }
        });
    }

    /// Gives a pod an event, unless it has lately had the same.
    pub fn tell(&self, member: &mut Member, event: Event) {
        let now = Instant::now();
        let is_known =
            |(told, at): &(String, Instant)| *told == event.message && now < *at + TELL_AGAIN;
        if member.told.as_ref().is_some_and(is_known) {
            return;
        }
        member.told = Some((event.message.clone(), now));
        let (requests, pod) = (self.requests.clone(), member.pod.clone());
        self.start(async move {
            let is_recorded = Box::pin(requests.tell(&pod, &event)).await;
            if !is_recorded {
                sleep(retry_delay(u32::MAX)).await;
            }
            Answer::Told { uid: pod.uid, is_recorded }
        });
    }

    fn start(&self, work: impl Future<Output = Answer> + 'static) {
        self.under_way.push(work.boxed_local());
    }
}
