//! The requests that are under way, and what their answers change in the jobs.

use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use polydra_api::classes::Spec;
use polydra_api::placement::{Placement, REFUSED_REASON, WAITING_REASON};
use polydra_kubernetes::{ApiError, Event};
use tokio::time::{Instant, sleep};

use super::edits::{Editor, PodEdits};
use super::fit::{hosts, job_rule};
use super::jobs::{Job, Jobs, Member, State};
use super::owner::JobKey;
use super::plan::Decision;
use super::requests::{Failure, Reading, Requests};
use super::survey::Offer;
use crate::cluster::Cluster;
use crate::pods::{LimitedCluster, retry_delay};

/// A job that waits this long is shown to autoscalers. A shorter wait is not worth a new node.
const SIGNAL_AFTER: Duration = Duration::from_secs(10);
/// A pod's event is recorded again after this long, which renews it once it has expired.
const TELL_AGAIN: Duration = Duration::from_secs(300);
/// A race with another writer fails an attempt or two, so this many failures get no event.
const QUIET_FAILURES: u32 = 2;

pub enum Answer {
    Read { uid: String, read: u32, attempt: u32, reading: Result<Option<Reading>, ApiError> },
    Wrote { job: Rc<JobKey>, is_signal: bool, outcome: Result<(), Failure> },
    Told { uid: String, is_recorded: bool },
}

pub struct Work {
    requests: Rc<Requests>,
    pub under_way: FuturesUnordered<LocalBoxFuture<'static, Answer>>,
}

impl Work {
    pub fn new(cluster: &Cluster) -> Self {
        let requests = Rc::new(Requests(LimitedCluster::new(cluster)));
        Self { requests, under_way: FuturesUnordered::new() }
    }

    /// Reads a pod in full, after the delay that `attempt` failures call for. Until a gated pod
    /// has been read, its job gets no decision.
    pub fn read(&self, jobs: &mut Jobs, uid: String, attempt: u32) {
        let Some(key) = jobs.key_of(&uid) else { return };
        let owner = jobs.by_key.get(&key).and_then(|job| job.owner.clone());
        let Some(member) = jobs.member_mut(&uid) else { return };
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
        let now = Instant::now();
        match (decision, class) {
            (Decision::Place { placement, pods, expected }, Some(class)) => {
                if job.placements().next().is_none() {
                    job.reserved = expected.map(|shape| (shape, now));
                }
                let edits = self.place(job, class, &Rc::new(placement.clone()), pods);
                self.write(key, job, edits, Some(placement.reason));
            }
            (Decision::Wait { message, offers }, Some(class)) => {
                let offers = Vec::from_iter(offers.iter().map(Rc::as_ref));
                let mut edits = Vec::new();
                for member in job.members.values_mut().filter(|member| member.is_gated()) {
                    self.tell(member, Event::warning(WAITING_REASON, message.clone()));
                    if !member.is_signalled && now >= member.since + SIGNAL_AFTER {
                        edits.extend(
                            self.editor(class, member).map(|it| it.signal(&offers, &message)),
                        );
                        member.is_signalled = true;
                    }
                }
                if !edits.is_empty() {
                    self.write(key, job, edits, None);
                }
            }
            (Decision::Refuse(message), _) => {
                for member in job.members.values_mut().filter(|member| member.is_gated()) {
                    self.tell(member, Event::warning(REFUSED_REASON, message.clone()));
                }
            }
            (Decision::Later(_), _) | (_, None) => {}
        }
    }

    pub fn take_answer(&self, jobs: &mut Jobs, answer: Answer) {
        match answer {
            Answer::Read { uid, read, attempt, reading } => {
                let Some(member) = jobs.member_mut(&uid).filter(|member| member.reads == read)
                else {
                    return;
                };
                match reading {
                    Ok(Some(reading)) => take_reading(jobs, &uid, reading),
                    // The watch is about to report that the pod is gone.
                    Ok(None) => {}
                    Err(error) => {
                        if attempt >= QUIET_FAILURES && member.is_gated() {
                            let message = format!("cannot read the pod or its owner: {error}");
                            self.tell(member, Event::warning(REFUSED_REASON, message));
                        }
                        self.read(jobs, uid, attempt + 1);
                    }
                }
            }
            Answer::Wrote { job, is_signal, outcome } => {
                let failures = jobs.by_key.get_mut(&job).map_or(1, |job| {
                    job.is_busy = false;
                    job.failures = if outcome.is_ok() { 0 } else { job.failures + 1 };
                    let delay = job.failures.checked_sub(1).map(retry_delay);
                    job.retry_at = delay.filter(|_| !is_signal).map(|delay| Instant::now() + delay);
                    job.failures
                });
                match outcome {
                    Err(failure) => self.take_failure(jobs, failure, failures, is_signal),
                    // The next decision must know of the claims that the pods have been given.
                    Ok(()) if is_signal => self.read_gated(jobs, &job),
                    Ok(()) => {}
                }
            }
            Answer::Told { uid, is_recorded } => {
                if let Some(member) = jobs.member_mut(&uid).filter(|_| !is_recorded) {
                    member.told = None;
                }
            }
        }
    }

    fn read_gated(&self, jobs: &mut Jobs, job: &JobKey) {
        let gated = jobs.by_key.get(job).into_iter().flat_map(Job::gated);
        for uid in Vec::from_iter(gated.map(|member| member.pod.uid.clone())) {
            self.read(jobs, uid, 0);
        }
    }

    /// A write that failed may have been applied all the same. So each pod is read again, and its
    /// job gets no new decision until the pod is known to be gated or to be placed.
    fn take_failure(&self, jobs: &mut Jobs, failure: Failure, failures: u32, is_signal: bool) {
        let Failure { error, pods } = failure;
        tracing::warn!(%error, "cannot write a job's claims or lift its gates");
        for uid in pods {
            let Some(member) = jobs.member_mut(&uid) else { continue };
            if member.is_seen_placed {
                continue;
            }
            member.state = State::Gated;
            // A signal that a quota refuses is not worth trying again and again.
            member.is_signalled =
                is_signal && (failures > QUIET_FAILURES || error.code() == Some(403));
            if failures > QUIET_FAILURES && !is_signal {
                let message = format!("cannot give the job's pods their claims: {error}");
                self.tell(member, Event::warning(REFUSED_REASON, message));
            }
            self.read(jobs, uid, 0);
        }
    }

    fn place(
        &self,
        job: &mut Job,
        class: &Spec,
        placement: &Rc<Placement>,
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
            let edits = editor.place(&offer, placement, peers.unwrap_or_default());
            let claims = edits.claims.iter().map(|(name, _)| name.clone());
            member.state = State::Placed(placement.clone(), claims.collect());
            member.since = Instant::now();
            all.push(edits);
        }
        all
    }

    fn editor<'a>(&self, class: &'a Spec, member: &'a Member) -> Option<Editor<'a>> {
        let version = self.requests.0.cluster.api.version();
        Some(Editor { version, class, pod: &member.pod, demand: member.demand()? })
    }

    /// `reason` is that of the placement, or `None` if the edits are only a signal to autoscalers.
    fn write(&self, key: Rc<JobKey>, job: &mut Job, edits: Vec<PodEdits>, reason: Option<String>) {
        job.is_busy = true;
        let requests = self.requests.clone();
        self.start(async move {
            let outcome = requests.carry_out(&edits, reason.as_deref()).await;
            Answer::Wrote { job: key, is_signal: reason.is_none(), outcome }
        });
    }

    fn tell(&self, member: &mut Member, event: Event) {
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

fn take_reading(jobs: &mut Jobs, uid: &str, Reading { demand, job_size, is_gated }: Reading) {
    let Some(key) = jobs.key_of(uid) else { return };
    jobs.unsettled.insert(key.clone());
    let Some(job) = jobs.by_key.get_mut(&key) else { return };
    job.size = job_size.or(job.size);
    // A pod that has lost its gate stays unread until the watch says where it has gone.
    if let Some(member) = job.members.get_mut(uid).filter(|member| is_gated || !member.is_gated()) {
        member.demand = Some(demand.map(Rc::new));
    }
}
