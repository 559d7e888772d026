//! Gives each `BY-ACCELERATOR` container the image that its annotation lists for its devices. The
//! placeholder is no valid reference, so until then the kubelet can start nothing in its place.

mod choice;
mod set;

use std::collections::HashMap;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable, LocalBoxFuture, abortable};
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use crate::cluster::Cluster;
use crate::pods::{AT_ONCE, PLACEHOLDER, Pod};

pub struct Images {
    shared: Rc<(Cluster, Semaphore)>,
    /// By UID.
    waiting: HashMap<String, Waiting>,
    /// The owner polls this.
    pub work: FuturesUnordered<Abortable<LocalBoxFuture<'static, ()>>>,
}

struct Waiting {
    pod: Rc<Pod>,
    work: AbortHandle,
    is_listed: bool,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.work.abort();
    }
}

impl Images {
    pub fn new(cluster: &Cluster) -> Self {
        let shared = Rc::new((cluster.clone(), Semaphore::new(AT_ONCE)));
        Self { shared, waiting: HashMap::new(), work: FuturesUnordered::new() }
    }

    /// A change, such as a corrected annotation, starts the pod's work afresh.
    pub fn see(&mut self, uid: &str, pod: Option<&Rc<Pod>>) {
        let waits = |pod: &&Rc<Pod>| {
            !pod.has_ended && pod.containers.iter().any(|own| own.image == PLACEHOLDER)
        };
        let Some(pod) = pod.filter(waits) else {
            self.waiting.remove(uid);
            return;
        };
        if let Some(known) = self.waiting.get_mut(uid).filter(|known| known.pod == *pod) {
            known.is_listed = true;
            return;
        }
        let (shared, own) = (self.shared.clone(), pod.clone());
        let set = async move { set::until_done(&shared.0, &shared.1, &own).await };
        let (set, work) = abortable(set.boxed_local());
        self.work.push(set);
        self.waiting.insert(uid.to_owned(), Waiting { pod: pod.clone(), work, is_listed: true });
    }

    pub fn start_list(&mut self) {
        self.waiting.values_mut().for_each(|own| own.is_listed = false);
    }

    pub fn end_list(&mut self) {
        self.waiting.retain(|_, own| own.is_listed);
    }
}
