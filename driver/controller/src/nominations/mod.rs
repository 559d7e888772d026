//! Tells an agent of a pod that waits for one of its partitions, if the pod's scheduler has not.
//!
//! An agent watches only the pods whose `status.nominatedNodeName` is its node. kube-scheduler sets
//! that field before it waits for a device's binding conditions, but other schedulers may not.
//!
//! The work starts from the claim, so nothing is kept of any pod. A claim that its agent answers
//! within two seconds costs no request.

mod nominate;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::rc::Rc;

use futures::future::{AbortHandle, Abortable, LocalBoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;

use crate::claims::WatchedClaim;
use crate::cluster::Cluster;
use crate::pods::LimitedCluster;
use nominate::PendingClaim;

/// The claims whose binding conditions are pending, and the work for them.
pub struct Nominations {
    limited: Rc<LimitedCluster>,
    /// By the claim's UID.
    pending: HashMap<String, Followed>,
    attempts: FuturesUnordered<Abortable<LocalBoxFuture<'static, ()>>>,
}

struct Followed {
    claim: Rc<PendingClaim>,
    attempt: AbortHandle,
    /// False while a list of claims has yet to name it.
    is_listed: bool,
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.attempt.abort();
    }
}

impl Nominations {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            limited: Rc::new(LimitedCluster::new(cluster)),
            pending: HashMap::new(),
            attempts: FuturesUnordered::new(),
        }
    }

    /// Does the claims' work, and returns when that of one has ended, or `None` if there is none.
    /// The caller may cancel a call at any time.
    pub async fn finish_one(&mut self) -> Option<()> {
        self.attempts.next().await.map(drop)
    }

    pub fn apply_claim(&mut self, event: &Event<WatchedClaim>) {
        match event {
            Event::Init => self.pending.values_mut().for_each(|claim| claim.is_listed = false),
            Event::InitApply(claim) | Event::Apply(claim) => {
                self.update(&claim.metadata.uid, PendingClaim::of(claim));
            }
            Event::Delete(claim) => self.update(&claim.metadata.uid, None),
            Event::InitDone => self.pending.retain(|_, claim| claim.is_listed),
        }
    }

    fn update(&mut self, uid: &str, claim: Option<PendingClaim>) {
        let Some(claim) = claim.map(Rc::new) else {
            self.pending.remove(uid);
            return;
        };
        if let Some(unchanged) = self.pending.get_mut(uid).filter(|known| known.claim == claim) {
            unchanged.is_listed = true;
            return;
        }
        let (limited, target) = (self.limited.clone(), claim.clone());
        let work = async move { target.nominate_until_bound(&limited).await };
        let (work, attempt) = abortable(work.boxed_local());
        self.attempts.push(work);
        self.pending.insert(uid.to_owned(), Followed { claim, attempt, is_listed: true });
    }
}
