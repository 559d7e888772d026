//! Gives each `BY-ACCELERATOR` container the image that its annotation lists for its devices.
//!
//! The placeholder is not a valid image reference, so until we replace it the kubelet can start
//! nothing in its place. Each waiting pod has one future, which is dropped when the pod changes.
//!
//! ```text
//! pod ─► its claims ─► the fleet's attributes ─► choice ─► one patch of the pod, and an event
//! ```

pub mod choice;
mod set;

use std::collections::HashMap;
use std::rc::Rc;

use futures::future::{AbortHandle, Abortable, LocalBoxFuture, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use crate::cluster::Cluster;
use crate::pods::{Container, LimitedCluster, TrackedPod};
use set::{ImageSetter, PodEdit};

/// The pods that wait for images, and the work for them.
pub struct Images {
    setter: Rc<ImageSetter>,
    /// By the pod's UID.
    waiting: HashMap<String, Waiting>,
    attempts: FuturesUnordered<Abortable<LocalBoxFuture<'static, ()>>>,
    new_edits: mpsc::UnboundedReceiver<PodEdit>,
    edits: FuturesUnordered<PodEdit>,
}

struct Waiting {
    pod: Rc<TrackedPod>,
    attempt: AbortHandle,
    /// False while a list of pods has yet to name it.
    is_listed: bool,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.attempt.abort();
    }
}

impl Images {
    pub fn new(cluster: &Cluster) -> Self {
        let (edits, new_edits) = mpsc::unbounded_channel();
        Self {
            setter: Rc::new(ImageSetter { limited: LimitedCluster::new(cluster), edits }),
            waiting: HashMap::new(),
            attempts: FuturesUnordered::new(),
            new_edits,
            edits: FuturesUnordered::new(),
        }
    }

    /// Does the pods' work, and returns after some of it. The caller must keep calling this, and
    /// may cancel a call at any time.
    pub async fn make_progress(&mut self) {
        tokio::select! {
            Some(edit) = self.new_edits.recv() => self.edits.push(edit),
            Some(()) = self.edits.next() => {}
            Some(_) = self.attempts.next() => {}
        }
    }

    /// Takes a pod's latest state, which is `None` if it is gone or is not tracked. Any change,
    /// such as a corrected annotation, starts the pod's work afresh.
    pub fn update(&mut self, uid: &str, pod: Option<&Rc<TrackedPod>>) {
        let waits = |pod: &&Rc<TrackedPod>| {
            !pod.has_ended && pod.containers.iter().any(Container::waits_for_image)
        };
        let Some(pod) = pod.filter(waits) else {
            self.waiting.remove(uid);
            return;
        };
        if let Some(unchanged) = self.waiting.get_mut(uid).filter(|waiting| waiting.pod == *pod) {
            unchanged.is_listed = true;
            return;
        }
        let (setter, target) = (self.setter.clone(), pod.clone());
        let work = async move { setter.set_until_done(&target).await };
        let (work, attempt) = abortable(work.boxed_local());
        self.attempts.push(work);
        self.waiting.insert(uid.to_owned(), Waiting { pod: pod.clone(), attempt, is_listed: true });
    }

    pub fn start_list(&mut self) {
        self.waiting.values_mut().for_each(|waiting| waiting.is_listed = false);
    }

    /// Drops the pods that the list did not name.
    pub fn end_list(&mut self) {
        self.waiting.retain(|_, waiting| waiting.is_listed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use polydra_api::placement::IMAGE_PLACEHOLDER;
    use polydra_test_support::{ApiServer, Reply};
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;
    use crate::fleet::tests::{claim, listed, slice};
    use crate::testing;

    async fn run_for(images: &mut Images, seconds: u64) {
        let work = async {
            loop {
                images.make_progress().await;
            }
        };
        timeout(Duration::from_secs(seconds), work).await.unwrap_err();
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_that_is_under_way_gets_its_event_though_the_pod_stops_waiting() {
        let server = ApiServer::new();
        let mut claim = claim(json!([{"driver": "polydra.dev", "pool": "node", "device": "a"}]));
        claim["metadata"] = json!({"namespace": "team", "name": "claim"});
        claim["status"]["reservedFor"] = json!([{"resource": "pods", "uid": "uid"}]);
        server.insert("resourceclaims", claim);
        let resources = json!({"claims": [{"name": "gpu"}]});
        let pod = json!({
            "metadata": {
                "namespace": "team", "name": "pod", "uid": "uid",
                "annotations": {"image.polydra.dev/main": "m1=chosen"},
            },
            "spec": {
                "containers": [
                    {"name": "main", "image": IMAGE_PLACEHOLDER, "resources": resources},
                ],
                "resourceClaims": [{"name": "gpu", "resourceClaimName": "claim"}],
            },
        });
        server.insert("pods", pod.clone());
        let slow = Reply::Delay(Duration::from_secs(5));
        server.hook(move |request| (request.resource == "pods").then(|| slow.clone()));
        let cluster = testing::cluster(&server);
        let device = json!({"name": "a", "attributes": {"model": {"string": "m1"}}});
        cluster.fleet.send_replace(listed(&[slice("node", 1, vec![device])], &[]));

        let mut images = Images::new(&cluster);
        let pod = TrackedPod::of(&serde_json::from_value(pod).unwrap()).map(Rc::new);
        images.update("uid", pod.as_ref());
        run_for(&mut images, 1).await;
        images.update("uid", None);
        run_for(&mut images, 10).await;
        let pod = server.get("pods", "team/pod").unwrap();
        assert_eq!(pod["spec"]["containers"][0]["image"], "chosen");
        assert_eq!(server.list("events")[0]["reason"], "ImageChosen");
    }
}
