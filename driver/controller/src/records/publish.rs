//! Puts one record in an event and on standard output.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use polydra_api::classes::record::Record;
use polydra_kubernetes::{ApiError, Recorded};
use tokio::time::{sleep, timeout};

use super::compose;
use super::seen::SeenClaims;
use crate::cluster::Cluster;
use crate::pods::{Container, LimitedCluster, TrackedPod, retry_delay};

const DEADLINE: Duration = Duration::from_secs(20);
/// An incomplete record is retried for some seconds, since other watches may lag that of pods.
const RETRIES_IF_INCOMPLETE: u32 = 3;
/// A failed request is retried for some minutes, since the API server may be down.
const MAX_RETRIES: u32 = 12;

/// Publishes the record of the container at `position` in the pod.
pub async fn record(
    limited: &LimitedCluster,
    pod: &TrackedPod,
    position: usize,
    seen: &SeenClaims,
) {
    if let Some(record) = send(limited, pod, position, seen).await
        && let Err(error) = record.print()
    {
        tracing::warn!(%error, "cannot write a record");
    }
}

/// Sends the record's event. Returns the record to log, or `None` if the container has no device of
/// ours or an earlier leader has logged its record.
pub async fn send(
    limited: &LimitedCluster,
    pod: &TrackedPod,
    position: usize,
    seen: &SeenClaims,
) -> Option<Record> {
    let container = pod.containers.get(position)?;
    let mut may_have_sent = false;
    for attempt in 0..=MAX_RETRIES {
        let permit = limited.permit().await;
        // The futures are boxed, so that the many records that wait for a permit stay small.
        let sending =
            Box::pin(try_once(&limited.cluster, pod, container, seen, attempt, &mut may_have_sent));
        if let Break(record) = sending.await {
            return record;
        }
        drop(permit);
        Box::pin(sleep(retry_delay(attempt))).await;
    }
    None
}

/// Breaks with the result of [`send`], or continues if another attempt should follow.
async fn try_once(
    cluster: &Cluster,
    pod: &TrackedPod,
    container: &Container,
    seen: &SeenClaims,
    attempt: u32,
    may_have_sent: &mut bool,
) -> ControlFlow<Option<Record>> {
    let Some(run) = &container.run else { return Break(None) };
    let bare = compose::without_devices(pod, container, run);
    let gives_up = |error: &ApiError| attempt == MAX_RETRIES || !error.is_transient();
    let composing = compose::with_devices(bare.clone(), cluster, pod, container, seen);
    let record = match with_deadline(composing).await {
        Ok(record) if record.missing.is_empty() && record.devices.is_empty() => return Break(None),
        Ok(record) if record.missing.is_empty() || attempt >= RETRIES_IF_INCOMPLETE => record,
        Err(error) if gives_up(&error) => {
            Record { missing: vec![format!("its devices: {error}")], ..bare }
        }
        _ => return Continue(()),
    };
    if record.devices.is_empty() && !compose::is_ours(pod, seen) {
        return Break(None);
    }
    let pod = &pod.reference;
    match with_deadline(record.event().record_on_pod(cluster.api.client(), pod)).await {
        Ok(Recorded::Now) => Break(Some(record)),
        // An attempt of our own whose answer was lost may have stored the event.
        Ok(Recorded::Earlier) => Break(may_have_sent.then_some(record)),
        Err(error) if gives_up(&error) => {
            tracing::warn!(pod.namespace, pod.name, %error, "cannot record an event");
            Break(Some(record))
        }
        Err(_) => {
            *may_have_sent = true;
            Continue(())
        }
    }
}

async fn with_deadline<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(DEADLINE, call).await?
}
