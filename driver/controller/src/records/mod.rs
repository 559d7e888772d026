//! Records what each container ran on, once for each image that it runs.
//!
//! A short Job's claim can be gone before its pod says that it started. So each pod's devices are
//! remembered from the watch of claims, without their facts, until shortly after the pod has ended.

mod compose;
mod progress;
#[cfg(test)]
mod proof_tests;
mod publish;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use crate::cluster::Cluster;
use crate::pods::{AT_ONCE, Allocation, Grant, Pod};
use progress::Progress;

/// One pod's devices, after the name of their claim. A map of one would take ten times the room.
type Remembered = RefCell<Vec<(String, Vec<Grant>)>>;

pub struct Records {
    shared: Rc<(Cluster, Semaphore)>,
    progress: Rc<Progress>,
    /// By UID.
    pods: HashMap<String, Known>,
    has_listed: bool,
    is_listing: bool,
    /// Whether the watch of pods has failed since it last gave one.
    is_behind: bool,
    /// The owner polls this.
    pub work: FuturesUnordered<LocalBoxFuture<'static, ()>>,
}

#[derive(Default)]
struct Known {
    /// The place of each container that has its record, and the image that it ran.
    recorded: Vec<(usize, String)>,
    remembered: Rc<Remembered>,
    /// False for a pod that only a claim has named.
    exists: bool,
    is_live: bool,
    /// It was not live at the last tidying either.
    is_stale: bool,
}

impl Records {
    pub async fn new(cluster: &Cluster) -> Self {
        Self {
            shared: Rc::new((cluster.clone(), Semaphore::new(AT_ONCE))),
            progress: Rc::new(Progress::read(cluster.client.clone()).await),
            pods: HashMap::new(),
            has_listed: false,
            is_listing: false,
            is_behind: false,
            work: FuturesUnordered::new(),
        }
    }

    pub fn remember(&mut self, allocation: Allocation) {
        for pod in allocation.pods {
            let mut claims = self.pods.entry(pod).or_default().remembered.borrow_mut();
            claims.retain(|(name, _)| *name != allocation.claim);
            claims.reserve_exact(1);
            claims.push((allocation.claim.clone(), allocation.grants.clone()));
        }
    }

    pub fn see(&mut self, pod: &Rc<Pod>) {
        self.is_behind = false;
        let known = self.pods.entry(pod.uid.clone()).or_default();
        (known.exists, known.is_live) = (true, !pod.has_ended);
        let users = pod.containers.iter().enumerate().filter(|(_, own)| !own.uses.is_empty());
        for (place, run) in users.filter_map(|(place, own)| Some((place, own.run.as_ref()?))) {
            self.progress.note(run);
            let key = (place, run.image_id.clone());
            if known.recorded.contains(&key) {
                continue;
            }
            known.recorded.reserve_exact(1);
            known.recorded.push(key);
            if self.has_listed || !self.progress.covers(pod, run) {
                let (shared, pod, claims) =
                    (self.shared.clone(), pod.clone(), known.remembered.clone());
                let record = async move {
                    publish::record(&shared.0, &shared.1, &pod, place, &claims).await;
                };
                self.work.push(record.boxed_local());
            }
        }
    }

    pub fn forget(&mut self, uid: &str) {
        self.pods.remove(uid);
    }

    pub fn fall_behind(&mut self) {
        self.is_behind = true;
    }

    pub fn start_list(&mut self) {
        self.is_listing = true;
        self.pods.values_mut().for_each(|own| (own.exists, own.is_live) = (false, false));
    }

    pub fn end_list(&mut self) {
        (self.has_listed, self.is_listing, self.is_behind) = (true, false, false);
    }

    pub fn tidy(&mut self) {
        if !self.has_listed || self.is_listing {
            return;
        }
        self.pods.retain(|_, own| {
            let is_over = std::mem::replace(&mut own.is_stale, !own.is_live) && !own.is_live;
            if is_over {
                own.remembered = Rc::default();
            }
            own.exists || !is_over
        });
        if self.work.is_empty() && !self.is_behind {
            self.work.push(self.progress.clone().advance().boxed_local());
        }
    }
}
