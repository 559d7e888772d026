//! Records what each container ran on that has devices from our device plugin.
//!
//! The controller records the containers that have claims. These have none, and a cluster without
//! DRA has no controller. The kubelet's checkpoint says which container has which devices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use polydra_api::classes::record::{DeviceRecord, Record};
use polydra_kubernetes::{Recorded, objects};
use polydra_ledger::{HolderKind, Holders};
use polydra_model::Unit;
use tokio::time::sleep;

use super::allocations::{Assignment, Checkpoint, kubelet_uid};
use crate::state::leader::Leader;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

/// An older container's event may have expired, so that a new agent would record it again.
const OLDEST_START: Duration = Duration::from_secs(50 * 60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const MAX_RETRIES: u32 = 12;

/// Runs for as long as the agent does. It watches the node's pods from the first time that our
/// device plugin has given out a device.
pub async fn record_pods(
    client: Client,
    device_plugin_dir: PathBuf,
    mut sources: Sources,
    leader: Leader,
) -> Result<()> {
    leader.elected().await;
    let has_response = |holders: &Holders| {
        holders
            .values()
            .flatten()
            .any(|held| HolderKind::of(&held.uid) == HolderKind::AllocateResponse)
    };
    sources.holders.wait_for(has_response).await?;
    sources.decided().await?;
    let node = sources.node.borrow().owner.name.clone();
    // Pods that have ended are watched too, since a short one may never be seen to run.
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let mut events = pin!(watcher(Api::<Pod>::all(client.clone()), config).default_backoff());
    // The containers and images that have been dealt with, by the pod's UID.
    let mut done = BTreeMap::<String, BTreeSet<(String, String)>>::new();
    while let Some(event) = events.next().await {
        let (pod, is_deleted) = match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => (pod, false),
            Ok(watcher::Event::Delete(pod)) => (pod, true),
            // The list names again each pod that is left, and its event then exists already.
            Ok(watcher::Event::Init) => {
                done.clear();
                continue;
            }
            Ok(watcher::Event::InitDone) | Err(_) => continue,
        };
        let uid = pod.uid().unwrap_or_default();
        let mut of_pod = done.remove(&uid).unwrap_or_default();
        for record in started(&pod) {
            if of_pod.insert((record.container.clone(), record.image_digest.clone()))
                && let Some(record) = with_devices(record, &pod, &device_plugin_dir, &sources).await
            {
                publish(&client, &pod, &record).await;
            }
        }
        done.extend((!is_deleted && !of_pod.is_empty()).then_some((uid, of_pod)));
    }
    Ok(())
}

/// The records, with no devices yet, of the pod's containers that have started recently.
fn started(pod: &Pod) -> impl Iterator<Item = Record> {
    let status = pod.status.iter().filter(|status| status.extended_resource_claim_status.is_none());
    let lists =
        status.flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let is_recent = |record: &Record| {
        let started = record.started_at.parse::<Timestamp>();
        started
            .is_ok_and(|time| Timestamp::now().duration_since(time).unsigned_abs() < OLDEST_START)
    };
    lists.flatten().flatten().filter_map(|status| Record::of_started(pod, status)).filter(is_recent)
}

/// Returns `None` if the container has no device from our plugin.
async fn with_devices(
    mut record: Record,
    pod: &Pod,
    dir: &Path,
    sources: &Sources,
) -> Option<Record> {
    let spec = objects::PodSpec::from(pod.spec.as_ref()?);
    let mut containers = spec.init_containers.iter().chain(&spec.containers);
    let container = containers.find(|container| container.name == record.container)?;
    let resources = Vec::from_iter(container.extended_resources().map(|(resource, _)| resource));
    resources.first()?;
    let dir = dir.to_owned();
    let checkpoint = blocking(move || Checkpoint::read(&dir)).await.unwrap_or_default();
    let uid = kubelet_uid(&pod.metadata)?;
    let (inventory, node) = (sources.inventory.borrow().for_holders(), sources.node.borrow());
    for resource in resources {
        let is_asked = |entry: &&Assignment| {
            (entry.pod_uid.as_str(), &entry.container) == (uid, &record.container)
                && entry.admission.resource == resource
        };
        let Some(Assignment { our_devices, shares, .. }) =
            checkpoint.assignments.iter().find(is_asked)
        else {
            let mut listed = super::list::devices_of(resource, &inventory);
            if listed.any(|device| sources.serving.borrow().is_ours(&device.name)) {
                record.missing.push(format!("its {resource}, which the kubelet no longer lists"));
            }
            continue;
        };
        for name in our_devices.iter().flatten() {
            let facts = inventory.find(name).map(|device| node.facts_of(device));
            record.missing.extend(facts.is_none().then(|| format!("the facts of device {name}")));
            let facts = facts.unwrap_or_default();
            record.software = facts.software.clone();
            let replicas = shares.get(name);
            let share =
                replicas.map(|held| (Unit::Shares.as_str().into(), held.indices.len().to_string()));
            record.devices.push(DeviceRecord {
                request: resource.into(),
                pool: record.node.clone(),
                device: name.clone(),
                share: share.into_iter().collect(),
                limits: replicas.map(|held| held.limits),
                ..DeviceRecord::from(&facts)
            });
        }
    }
    (!record.devices.is_empty() || !record.missing.is_empty()).then_some(record)
}

/// Sends the event, and prints the record unless an earlier agent has sent it.
async fn publish(client: &Client, pod: &Pod, record: &Record) {
    let (event, pod) = (record.event(), pod.into());
    for attempt in 0..=MAX_RETRIES {
        match event.record_on_pod_as_agent(client, &pod, &record.node).await {
            // An attempt of our own whose answer was lost may have stored the event.
            Ok(Recorded::Earlier) if attempt == 0 => return,
            Ok(_) => break,
            Err(error) if error.is_transient() && attempt < MAX_RETRIES => {
                sleep(RETRY_INTERVAL).await
            }
            Err(error) => {
                tracing::warn!(%pod, %error, "cannot record an event");
                break;
            }
        }
    }
    if let Err(error) = record.print() {
        tracing::warn!(%error, "cannot write a record");
    }
}
