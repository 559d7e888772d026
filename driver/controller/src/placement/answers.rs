//! What the answers to requests change in the jobs.

use std::rc::Rc;

use polydra_api::placement::REFUSED_REASON;
use polydra_kubernetes::Event;
use tokio::time::Instant;

use super::job::{Job, State};
use super::jobs::Jobs;
use super::owner::JobKey;
use super::requests::{Failure, Reading};
use super::work::{Answer, Work};
use crate::pods::retry_delay;

/// A race with another writer fails an attempt or two, so this many failures get no event.
const QUIET_FAILURES: u32 = 2;

impl Work {
    pub fn take_answer(&mut self, jobs: &mut Jobs, answer: Answer) {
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
                if !is_signal && outcome.as_ref().is_err_and(Failure::is_forbidden) {
                    self.spare_quota(&job.namespace);
                }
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
        // A signal that a quota refuses is not worth trying again and again.
        let gives_up = is_signal && (failures > QUIET_FAILURES || failure.is_forbidden());
        let Failure { error, pods } = failure;
        tracing::warn!(%error, "cannot write a job's claims or lift its gates");
        for uid in pods {
            let Some(member) = jobs.member_mut(&uid) else { continue };
            if member.is_seen_placed {
                continue;
            }
            member.state = State::Gated;
            member.signal.take_if(|_| !gives_up);
            if failures > QUIET_FAILURES && !is_signal {
                let message = format!("cannot give the job's pods their claims: {error}");
                self.tell(member, Event::warning(REFUSED_REASON, message));
            }
            self.read(jobs, uid, 0);
        }
    }
}

fn take_reading(jobs: &mut Jobs, uid: &str, Reading { demand, job_size, is_gated }: Reading) {
    let Some(key) = jobs.key_of(uid) else { return };
    jobs.unsettled.insert(key.clone());
    let Some(job) = jobs.by_key.get_mut(&key) else { return };
    job.size = job_size.or(job.size);
    job.shape = demand.as_ref().ok().map(|demand| demand.shape.clone()).or(job.shape.take());
    // A pod that has lost its gate stays unread until the watch says where it has gone.
    if let Some(member) = job.members.get_mut(uid).filter(|member| is_gated || !member.is_gated()) {
        member.demand = Some(demand.map(Rc::new));
    }
}
