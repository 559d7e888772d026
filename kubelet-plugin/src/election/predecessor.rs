//! Keeps a new agent out of the election until it is fit to replace the old one.
//!
//! The leader's lock is free whenever the old agent restarts. A new agent that took the lock then
//! would publish its view of the devices, and put its hook into containers, before any check had
//! shown that it works.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use crate::state::checks::{Check, Checks};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Waits until this agent has passed its checks, or its node has no older agent that could serve.
///
/// `pod` is the name of this agent's pod. An agent that runs outside a pod does not wait.
pub async fn wait_to_replace(
    client: Client,
    node: String,
    pod: Option<String>,
    checks: Arc<Checks>,
) {
    let Some(pod) = pod else { return };
    let pods = Api::<Pod>::default_namespaced(client);
    // The list may come from the API server's cache. One that is too old to have this pod in it is
    // ignored.
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
    let becomes_alone = async {
        loop {
            match pods.list(&on_node).await {
                Ok(list) if has_no_predecessor(&pod, &list.items) => return,
                Ok(_) => {}
                Err(error) => tracing::warn!(%error, "cannot look for an older agent"),
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        () = checks.passing(&Check::BEFORE_SERVING) => {}
        () = becomes_alone => {}
    }
}

/// Whether `pods` has this agent, and no older pod of its DaemonSet that has served and is staying.
fn has_no_predecessor(name: &str, pods: &[Pod]) -> bool {
    let Some(this) = pods.iter().find(|pod| pod.name_any() == name) else { return false };
    !pods.iter().any(|other| {
        other.owner_references() == this.owner_references()
            && other.creation_timestamp() < this.creation_timestamp()
            && other.metadata.deletion_timestamp.is_none()
            && has_been_ready(other).unwrap_or(false)
    })
}

/// Whether the pod is ready or has been, or `None` if its status does not say.
///
/// If a pod has never been ready, its `Ready` condition has not changed since it started. The
/// chart's admission policy `polydra-handover` uses the same test.
fn has_been_ready(pod: &Pod) -> Option<bool> {
    let status = pod.status.as_ref()?;
    let ready = status.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")?;
    let (started, changed) = (status.start_time.as_ref()?, ready.last_transition_time.as_ref()?);
    Some(ready.status == "True" || changed.0.as_second() > started.0.as_second() + 1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns an agent's pod. `created` and `since` are minutes of one hour.
    fn agent(name: &str, created: u8, ready: &str, since: u8) -> Pod {
        let time = |minute: u8| format!("2026-01-01T00:{minute:02}:00Z");
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "a"});
        let condition =
            json!({"type": "Ready", "status": ready, "lastTransitionTime": time(since)});
        serde_json::from_value(json!({
            "metadata": {
                "name": name,
                "creationTimestamp": time(created),
                "ownerReferences": [owner],
            },
            "status": {"startTime": time(created), "conditions": [condition]},
        }))
        .unwrap()
    }

    #[test]
    fn only_an_older_agent_that_has_served_and_is_staying_is_waited_for() {
        let is_alone_beside =
            |other| has_no_predecessor("new", &[agent("new", 30, "False", 30), other]);
        let serving = agent("old", 10, "True", 10);
        assert!(!is_alone_beside(serving.clone()));
        assert!(!is_alone_beside(agent("restarting", 10, "False", 31)));

        assert!(is_alone_beside(agent("never-ready", 10, "False", 10)));
        assert!(is_alone_beside(agent("newer", 40, "True", 41)));
        let (mut leaving, mut stranger) = (serving.clone(), serving);
        leaving.metadata.deletion_timestamp = leaving.creation_timestamp();
        stranger.metadata.owner_references = None;
        assert!(is_alone_beside(leaving) && is_alone_beside(stranger));
    }

    #[test]
    fn a_list_that_lacks_this_pod_proves_nothing() {
        assert!(!has_no_predecessor("new", &[]));
    }
}
