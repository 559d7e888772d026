//! Puts one record in an event and on standard output.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use polydra_api::classes::record::{ANNOTATION, DeviceRecord, REASON, Record};
use polydra_slices::ApiError;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::{Remembered, compose};
use crate::cluster::Cluster;
use crate::pods::{Container, Notice, Pod};

const DEADLINE: Duration = Duration::from_secs(20);
/// Some seconds, for watches that are behind that of pods.
const ATTEMPTS_IF_INCOMPLETE: u32 = 3;
/// Some minutes, for an API server that is down.
const ATTEMPTS: u32 = 12;

pub async fn record(
    cluster: &Cluster,
    turns: &Semaphore,
    pod: &Pod,
    place: usize,
    remembered: &Remembered,
) {
    if let Some(record) = send(cluster, turns, pod, place, remembered).await {
        log(&record);
    }
}

/// Sends the event. Returns the record unless there is none, or an earlier leader has logged it.
pub async fn send(
    cluster: &Cluster,
    turns: &Semaphore,
    pod: &Pod,
    place: usize,
    remembered: &Remembered,
) -> Option<Record> {
    let container = pod.containers.get(place)?;
    let mut has_tried = false;
    for attempt in 0..=ATTEMPTS {
        let turn = turns.acquire().await;
        // On the heap, so that the many records that wait their turn stay small.
        let once =
            Box::pin(try_once(cluster, (pod, container), remembered, attempt, &mut has_tried));
        if let Break(record) = once.await {
            return record;
        }
        drop(turn);
        Box::pin(sleep(Duration::from_secs(1 << attempt.min(5)))).await;
    }
    None
}

async fn try_once(
    cluster: &Cluster,
    (pod, container): (&Pod, &Container),
    remembered: &Remembered,
    attempt: u32,
    has_tried: &mut bool,
) -> ControlFlow<Option<Record>> {
    let Some(run) = &container.run else { return Break(None) };
    let bare = compose::bare(pod, container, run);
    let gives_up = |error: &ApiError| attempt == ATTEMPTS || !error.is_transient();
    let whole = compose::with_devices(bare.clone(), cluster, (pod, container), remembered);
    let record = match bounded(whole).await {
        Ok(record) if record.missing.is_empty() && record.devices.is_empty() => return Break(None),
        Ok(record) if record.missing.is_empty() || attempt >= ATTEMPTS_IF_INCOMPLETE => record,
        Err(error) if gives_up(&error) => {
            Record { missing: vec![format!("its devices: {error}")], ..bare }
        }
        _ => return Continue(()),
    };
    if record.devices.is_empty() && !compose::is_ours(pod, remembered) {
        return Break(None);
    }
    match bounded(notice(&record).send(&cluster.client, pod)).await {
        // An attempt whose answer was lost may have stored the event.
        Ok(is_new) => Break((is_new || *has_tried).then_some(record)),
        Err(error) if gives_up(&error) => {
            tracing::warn!(pod.namespace, pod.name, %error, "cannot record an event");
            Break(Some(record))
        }
        Err(_) => {
            *has_tried = true;
            Continue(())
        }
    }
}

async fn bounded<T>(call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let answer = timeout(DEADLINE, call).await;
    answer.unwrap_or_else(|late| Err(ApiError::Unreachable(late.to_string())))
}

/// Nothing else goes to standard output.
fn log(record: &Record) {
    let mut line = json!(record);
    line.as_object_mut().map(|fields| fields.insert("kind".into(), REASON.into()));
    if let Err(error) = writeln!(std::io::stdout(), "{line}") {
        tracing::warn!(%error, "cannot write a record");
    }
}

fn notice(record: &Record) -> Notice {
    Notice {
        is_warning: !record.missing.is_empty(),
        reason: REASON,
        message: summary(record),
        key: Some(format!("{}/{}", record.container, record.image_digest)),
        annotations: [(ANNOTATION.into(), json!(record).to_string())].into(),
    }
}

/// For `kubectl describe`. Devices that are alike are counted.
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
    Vec::from_iter(known.chain(share)).join(", ")
}
