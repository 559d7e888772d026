//! Records what each container ran on, once for each image that it runs.
//!
//! A record goes to an event on the pod and to standard output. A short Job's claim can be gone
//! before its pod says that it started. So each pod's devices are remembered from the watch of
//! claims, without their facts, until shortly after the pod has ended.
//!
//! ```text
//! a container has started ─► compose, from its claims or the node's status ─► publish
//! every record is published ─► progress, which tells the next leader where to begin
//! ```

mod compose;
mod progress;
#[cfg(test)]
mod proof_tests;
mod publish;
mod seen;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::cluster::Cluster;
use crate::pods::{Allocation, LimitedCluster, TrackedPod};
use progress::Progress;
use seen::SeenClaims;

/// Which containers have their record, and the work for those that do not.
pub struct Records {
    limited: Rc<LimitedCluster>,
    progress: Rc<Progress>,
    /// By UID.
    pods: HashMap<String, PodState>,
    listing: Listing,
    /// Whether the watch of pods has failed since it last delivered one.
    is_behind: bool,
    work: FuturesUnordered<LocalBoxFuture<'static, ()>>,
}

/// How far the watch of pods has come.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    /// The first list has not ended. An earlier leader may have recorded the pods that it names.
    First,
    /// The watch is delivering changes.
    Done,
    /// The watch has lost its place and is listing again.
    Again,
}

#[derive(Default)]
struct PodState {
    recorded: Vec<RecordedRun>,
    claims: Rc<SeenClaims>,
    phase: Phase,
    /// Whether the last pruning found that the pod was not live.
    was_not_live: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Only a claim has named the pod, or the current list has not named it.
    #[default]
    Unseen,
    Live,
    Ended,
}

#[derive(PartialEq)]
struct RecordedRun {
    /// The container's position in [`TrackedPod::containers`].
    container: usize,
    image_id: String,
}

impl Records {
    /// Waits until it has read how far the previous leader came.
    pub async fn new(cluster: &Cluster) -> Self {
        Self {
            limited: Rc::new(LimitedCluster::new(cluster)),
            progress: Rc::new(Progress::read(cluster.client()).await),
            pods: HashMap::new(),
            listing: Listing::First,
            is_behind: false,
            work: FuturesUnordered::new(),
        }
    }

    /// Does the outstanding work until one piece of it has finished. `None` if there is none. The
    /// caller must keep calling this, and may cancel a call at any time.
    pub async fn finish_one(&mut self) -> Option<()> {
        self.work.next().await
    }

    /// Keeps a claim's devices for each pod that the claim is reserved for.
    pub fn remember(&mut self, allocation: Allocation) {
        for uid in allocation.pods {
            self.pods.entry(uid).or_default().claims.set(&allocation.claim, &allocation.grants);
        }
    }

    /// Starts the record of each of the pod's containers that has run an image for the first time.
    pub fn update(&mut self, pod: &Rc<TrackedPod>) {
        self.is_behind = false;
        let state = self.pods.entry(pod.reference.uid.clone()).or_default();
        state.phase = if pod.has_ended { Phase::Ended } else { Phase::Live };
        for (position, container) in pod.containers.iter().enumerate() {
            let Some(run) = container.run.as_ref().filter(|_| !container.claims.is_empty()) else {
                continue;
            };
            self.progress.observe(run);
            let recorded = RecordedRun { container: position, image_id: run.image_id.clone() };
            if state.recorded.contains(&recorded) {
                continue;
            }
            state.recorded.reserve_exact(1);
            state.recorded.push(recorded);
            if self.listing != Listing::First || !self.progress.covers(pod, run) {
                let (limited, pod) = (self.limited.clone(), pod.clone());
                let claims = state.claims.clone();
                let record =
                    async move { publish::record(&limited, &pod, position, &claims).await };
                self.work.push(record.boxed_local());
            }
        }
    }

    /// Drops what is kept of a pod that has been deleted. Its outstanding records go on.
    pub fn forget(&mut self, uid: &str) {
        self.pods.remove(uid);
    }

    /// Stops the progress from advancing, because the watch of pods has failed.
    pub fn fall_behind(&mut self) {
        self.is_behind = true;
    }

    pub fn start_list(&mut self) {
        if self.listing == Listing::Done {
            self.listing = Listing::Again;
        }
        self.pods.values_mut().for_each(|state| state.phase = Phase::Unseen);
    }

    pub fn end_list(&mut self) {
        (self.listing, self.is_behind) = (Listing::Done, false);
    }

    /// Forgets the devices of each pod that was not live at the previous call and is not now, and
    /// the whole pod if it does not exist. If nothing is outstanding, it also stores the progress.
    pub fn prune(&mut self) {
        if self.listing != Listing::Done {
            return;
        }
        self.pods.retain(|_, state| {
            let is_not_live = state.phase != Phase::Live;
            let is_over = std::mem::replace(&mut state.was_not_live, is_not_live) && is_not_live;
            if is_over {
                state.claims = Rc::default();
            }
            state.phase != Phase::Unseen || !is_over
        });
        if self.work.is_empty() && !self.is_behind {
            self.work.push(self.progress.clone().advance().boxed_local());
        }
    }
}
