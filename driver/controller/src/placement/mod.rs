//! Gives all the pods of a job the same kind of hardware.
//!
//! A pod that asks for a class arrives with a scheduling gate and without its claims. Once one kind
//! of hardware has room for the pod's whole job, each pod gets claims that only this kind can meet,
//! its images and tolerations, and loses its gate. The scheduler then picks nodes and devices.
//!
//! ```text
//! Pods ─► owner ─► jobs ─► demand ─┐
//!                                  ├─► turns ─► plan ─► edits ─► requests, channels
//! fleet, nodes ─► sets ─► survey ──┘             └ fit, room
//! ```
//!
//! [`plan`] only decides. [`work`] starts the requests that follow, and [`answers`] takes in what
//! they bring.

mod answers;
mod channels;
mod demand;
mod edits;
mod fit;
mod job;
mod jobs;
mod nodes;
mod owner;
mod plan;
mod requests;
mod room;
mod sets;
mod survey;
#[cfg(test)]
mod tests;
mod turns;
mod wording;
mod work;

use std::collections::HashSet;
use std::time::Duration;

use futures::future::{LocalBoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;
use polydra_kubernetes::WatchCache;
use polydra_kubernetes::objects::Pod;
use polydra_kubernetes::watch::Watched;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::cluster::Cluster;
use crate::fleet::Fleet;
use jobs::Jobs;
use nodes::{NodeFacts, Usage};
use plan::{Decision, PROMISE};
use survey::World;
use work::{Answer, Work};

/// While any job is unsettled, a pass runs at least this often, since promises run out with time.
const PASS_INTERVAL: Duration = Duration::from_secs(2);
/// After a pass the next one waits this many times as long, which leaves the thread to other work.
const REST_FACTOR: u32 = 9;

/// The jobs that wait for placement, and the work for them.
pub struct Placer {
    cluster: Cluster,
    fleet: watch::Receiver<Fleet>,
    /// The nodes and their watch. It starts with the first gated pod, so that a cluster that has
    /// none does not pay for it.
    nodes: Option<(WatchCache<NodeFacts>, LocalBoxFuture<'static, ()>)>,
    usage: Usage,
    jobs: Jobs,
    work: Work,
    is_listed: bool,
    /// The pods whose first read must be tried before any decision. Until then, a new job could
    /// take the room that their jobs have been promised, perhaps by an earlier leader.
    unread: HashSet<String>,
    /// Whether a pass has got as far as decisions since the last list.
    has_decided: bool,
    next_pass: Option<Instant>,
    rests_until: Instant,
}

impl Placer {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            fleet: cluster.fleet.subscribe(),
            nodes: None,
            usage: Usage::default(),
            jobs: Jobs::default(),
            work: Work::new(cluster),
            is_listed: false,
            unread: HashSet::new(),
            has_decided: false,
            next_pass: None,
            rests_until: Instant::now(),
        }
    }

    /// Does the jobs' work, and returns after some of it. The caller must keep calling this, and
    /// may cancel a call at any time.
    pub async fn make_progress(&mut self) {
        let (nodes, follow) = self.nodes.as_mut().map(|(nodes, follow)| (nodes, follow)).unzip();
        tokio::select! {
            Some(answer) = self.work.under_way.next() => {
                if let Answer::Read { uid, .. } = &answer {
                    self.unread.remove(uid);
                }
                self.work.take_answer(&mut self.jobs, answer);
            }
            Some(()) = OptionFuture::from(self.next_pass.map(sleep_until)) => return self.pass(),
            Some(()) = OptionFuture::from(follow) => self.nodes = None,
            Some(Ok(())) = OptionFuture::from(nodes.map(watch::Receiver::changed)) => {}
            Ok(()) = self.fleet.changed() => {}
            Ok(()) = self.cluster.classes.changed() => {}
        }
        self.reconsider();
    }

    pub fn apply_pod(&mut self, event: &Event<Watched<Pod>>) {
        let to_read = match event {
            Event::Init => {
                (self.is_listed, self.has_decided) = (false, false);
                self.usage = Usage::default();
                return self.jobs.start_list();
            }
            Event::InitApply(pod) | Event::Apply(pod) => {
                let was_known = self.jobs.key_of(&pod.metadata.uid).is_some();
                let uses_more_or_less = self.usage.update(pod, false);
                let to_read = self.jobs.update(pod, Instant::now());
                if to_read.is_none() && !was_known && !uses_more_or_less {
                    return;
                }
                to_read
            }
            Event::Delete(pod) => {
                self.usage.update(pod, true);
                self.jobs.remove(&pod.metadata.uid)
            }
            Event::InitDone => {
                self.is_listed = true;
                self.jobs.end_list();
                None
            }
        };
        if let Some(uid) = to_read {
            self.unread.extend((!self.is_listed).then(|| uid.clone()));
            self.work.read(&mut self.jobs, uid, 0);
        }
        self.reconsider();
    }

    /// Has a pass run soon, because something that decides a job's room may have changed.
    pub fn reconsider(&mut self) {
        if !self.jobs.unsettled.is_empty() {
            self.next_pass = Some(self.rests_until);
        }
    }

    fn pass(&mut self) {
        let (now, started) = (Instant::now(), std::time::Instant::now());
        let later = self.decide(now).unwrap_or(now + PASS_INTERVAL).min(now + PASS_INTERVAL);
        self.rests_until = Instant::now() + started.elapsed() * REST_FACTOR;
        self.next_pass = (!self.jobs.unsettled.is_empty()).then(|| later.max(self.rests_until));
    }

    /// Decides nothing while any source has yet to be listed. Returns the earliest time for which a
    /// decision has been put off.
    fn decide(&mut self, now: Instant) -> Option<Instant> {
        let (fleet, classes) = (self.fleet.borrow(), self.cluster.classes.borrow());
        if !self.is_listed || !self.unread.is_empty() || fleet.kinds().is_none() {
            return None;
        }
        self.jobs.settle(&fleet, now.checked_sub(PROMISE));
        for (uid, is_first) in self.jobs.due_for_reading(now) {
            self.unread.extend((is_first && !self.has_decided).then(|| uid.clone()));
            self.work.read(&mut self.jobs, uid, 0);
        }
        if self.nodes.is_none() && !self.jobs.unsettled.is_empty() {
            let (nodes, follow) = nodes::watch(self.cluster.client());
            self.nodes = Some((nodes, follow.boxed_local()));
        }
        let (classes, nodes) = (classes.as_ref()?, self.nodes.as_ref()?.0.borrow());
        let world = World { classes, fleet: &fleet, nodes: nodes.as_ref()?, usage: &self.usage };
        if !self.unread.is_empty() {
            return None;
        }
        self.has_decided = true;
        let (turns, is_any_left_out) = turns::turns(&self.jobs, world.nodes.len());
        let mut put_off = Vec::from_iter(is_any_left_out.then_some(now));
        for (key, decision) in plan::plan(&self.jobs, turns, &world, now) {
            if let Decision::Later(time) = decision {
                put_off.push(time);
            }
            if let Some(job) = self.jobs.by_key.get_mut(&key) {
                job.decided_at = Some(now);
                let class = classes.get(&key.class).map(|class| &class.spec);
                self.work.carry_out(key, job, class, decision);
            }
        }
        put_off.into_iter().min()
    }
}
