//! Puts one record in an event and on standard output.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use polydra_api::classes::record::{ANNOTATION, DeviceRecord, REASON, Record};
use polydra_kubernetes::{ApiError, Event, Recorded};
use serde_json::json;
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
    if let Some(record) = send(limited, pod, position, seen).await {
        log(&record);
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
    match with_deadline(event(&record).record_on_pod(cluster.api.client(), pod)).await {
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

/// Writes the record as one line of JSON. Nothing else goes to standard output.
fn log(record: &Record) {
    let mut line = json!(record);
    line.as_object_mut().map(|fields| fields.insert("kind".into(), REASON.into()));
    if let Err(error) = writeln!(std::io::stdout(), "{line}") {
        tracing::warn!(%error, "cannot write a record");
    }
}

fn event(record: &Record) -> Event {
    let event = match record.missing.is_empty() {
        true => Event::normal(REASON, summary(record)),
        false => Event::warning(REASON, summary(record)),
    };
    Event {
        key: Some(format!("{}/{}", record.container, record.image_digest)),
        annotations: [(ANNOTATION.into(), json!(record).to_string())].into(),
        ..event
    }
}

/// The event's message, for `kubectl describe`. Devices that are alike are counted.
fn summary(record: &Record) -> String {
    let mut alike = BTreeMap::<_, usize>::new();
    for device in &record.devices {
        *alike.entry(describe(device)).or_default() += 1;
    }
    let Record { container, image, image_digest, node, .. } = record;
    let start = format!("container {container} started {image} ({image_digest}) on {node}");
    let devices = alike.iter().map(|(kind, count)| format!("{count} × {kind}"));
    let missing = record.missing.iter().map(|what| format!("unknown: {what}"));
    Vec::from_iter([start].into_iter().chain(devices).chain(missing)).join("; ")
}

fn describe(device: &DeviceRecord) -> String {
    let facts = [
        ("model", &device.model),
        ("partition", &device.partition),
        ("class", &device.class),
        ("implementation", &device.implementation),
        ("runtime", &device.runtime),
        ("driver", &device.driver_version),
        ("firmware", &device.firmware_version),
        ("stack", &device.stack),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    let known = known.map(|(name, value)| format!("{name} {value}"));
    let share = device.share.iter().map(|(unit, amount)| format!("{amount} of its {unit}"));
    let limits = device.limits.map(polydra_api::describe_limits);
    Vec::from_iter(known.chain(share).chain(limits)).join(", ")
}
