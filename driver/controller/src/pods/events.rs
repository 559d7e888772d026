//! Tells a pod's owner what the controller has done to the pod, or why it cannot.

use kube::Client;
use polydra_kubernetes::{ApiError, Event, PodReference, Recorded};

/// Records an event on the pod, and logs it unless the pod has that event already.
pub async fn tell(client: &Client, pod: &PodReference, event: &Event) -> Result<(), ApiError> {
    let recorded = event.record_on_pod(client, pod).await;
    if !matches!(recorded, Ok(Recorded::Earlier)) {
        let PodReference { namespace, name, .. } = pod;
        tracing::info!(namespace, pod = name, reason = event.reason, "{}", event.message);
    }
    recorded.map(drop)
}
