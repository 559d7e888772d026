//! The watch of the pods that are bound to this node.
//!
//! It reads the full Pod type, because recognizing a vendor's plugin takes a pod's commands and
//! volumes, which the slim type skips. Only each caller's projection stays in memory.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use polydra_kubernetes::objects::is_final_phase;
use polydra_kubernetes::watch::cache_by_uid_with_outage;
use polydra_kubernetes::{Outage, WatchCache};

/// A projection of each of the node's pods that has not ended.
#[derive(Clone)]
pub struct NodePods<T> {
    pub cache: WatchCache<T>,
    pub outage: Outage,
}

/// Returns the node's pods, and the endless future that keeps them current. No request is made
/// until that future is polled. `project` returns `None` to leave a pod out.
pub fn follow_node_pods<T: PartialEq, F: Fn(Pod) -> Option<T>>(
    client: Client,
    node: &str,
    project: F,
) -> (NodePods<T>, impl Future<Output = ()> + use<T, F>) {
    let unless_ended = move |pod: Pod| {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        if phase.is_some_and(is_final_phase) { None } else { project(pod) }
    };
    let fields = format!("spec.nodeName={node}");
    let (cache, outage, follow) = cache_by_uid_with_outage(Api::all(client), &fields, unless_ended);
    (NodePods { cache, outage }, follow)
}
