//! Sets one pod's images: all of them, or none.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{Patch, PatchParams};
use polydra_api::classes::Attributes;
use polydra_model::describe;
use polydra_slices::ApiError;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::choice::choose;
use crate::cluster::Cluster;
use crate::pods::{Allocation, Container, Notice, PLACEHOLDER, Pod};

const DEADLINE: Duration = Duration::from_secs(20);
/// A claim or a slice may be a moment behind its pod, which is worth no event.
const QUIET_ATTEMPTS: u32 = 3;

enum Outcome {
    Set,
    NoMatch(String),
}

/// It goes on after a mismatch too, and so renews the event when that has expired.
pub async fn until_done(cluster: &Cluster, turns: &Semaphore, pod: &Pod) {
    for attempt in 0.. {
        let turn = turns.acquire().await;
        let outcome = timeout(DEADLINE, Box::pin(set(cluster, pod))).await;
        let warning =
            |reason, message| Notice { is_warning: true, reason, message, ..Notice::default() };
        let (notice, pause) = match outcome.context("the API server did not answer").flatten() {
            Ok(Outcome::Set) => return,
            Ok(Outcome::NoMatch(message)) => (Some(warning("NoImageForAccelerator", message)), 300),
            Err(error) => {
                let notice = warning("ImageNotSet", describe(error.as_ref()));
                ((attempt >= QUIET_ATTEMPTS).then_some(notice), 1 << attempt.min(5))
            }
        };
        if let Some(notice) = notice {
            Box::pin(tell(notice, &cluster.client, pod)).await;
        }
        drop(turn);
        sleep(Duration::from_secs(pause)).await;
    }
}

async fn tell(notice: Notice, client: &kube::Client, pod: &Pod) {
    if !matches!(notice.send(client, pod).await, Ok(false)) {
        let Pod { namespace, name, .. } = pod;
        tracing::info!(namespace, pod = name, reason = notice.reason, "{}", notice.message);
    }
}

async fn set(cluster: &Cluster, pod: &Pod) -> Result<Outcome> {
    let mut edits = vec![json!({"op": "test", "path": "/metadata/uid", "value": pod.uid})];
    let (mut chosen, mut mismatches) = (Vec::new(), Vec::new());
    for container in pod.containers.iter().filter(|own| own.image == PLACEHOLDER) {
        let Container { name, place: (field, index), choices, .. } = container;
        let devices = devices(cluster, pod, container).await?;
        let annotation = choices.as_deref().ok_or_else(|| "is missing".to_owned());
        match annotation.and_then(|annotation| choose(annotation, &devices)) {
            Ok((image, key)) => {
                let path = format!("/spec/{field}/{index}/image");
                edits.push(json!({"op": "test", "path": path, "value": PLACEHOLDER}));
                edits.push(json!({"op": "replace", "path": path, "value": image}));
                chosen.push(format!("container {name} gets {image}, the image for {key}"));
            }
            Err(cause) => {
                mismatches.push(format!("annotation {} {cause}", Container::annotation(name)));
            }
        }
    }
    if !mismatches.is_empty() {
        return Ok(Outcome::NoMatch(mismatches.join("; ")));
    }
    let patch = Patch::<()>::Json(serde_json::from_value(edits.into())?);
    let notice = Notice { reason: "ImageChosen", message: chosen.join("; "), ..Notice::default() };
    let (client, pod) = (cluster.client.clone(), pod.reference());
    // A task of its own, since the watch may report the edit, and so end this work, before it returns.
    let edit = tokio::spawn(async move {
        let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.namespace);
        pods.patch(&pod.name, &PatchParams::default(), &patch).await?;
        tell(notice, &client, &pod).await;
        Ok::<_, ApiError>(Outcome::Set)
    });
    edit.await?.context("cannot set the image")
}

/// A container with no claim of its own, such as one that compiles for the others, goes by theirs.
async fn devices(cluster: &Cluster, pod: &Pod, container: &Container) -> Result<Vec<Attributes>> {
    let users = pod.containers.iter().filter(|own| *own == container || container.uses.is_empty());
    let mut devices = Vec::new();
    for used in users.flat_map(|own| &own.uses) {
        let allocation = Allocation::get(cluster, pod, &used.claim).await?;
        let allocation = allocation
            .with_context(|| format!("claim {:?} is not allocated to this pod", used.claim))?;
        for grant in allocation.grants.iter().filter(|grant| used.covers(grant)) {
            let unknown = || format!("node {} does not publish {}", grant.pool, grant.device);
            let published = cluster.fleet.borrow().attributes(&grant.pool, &grant.device).cloned();
            devices.push(published.with_context(unknown)?);
        }
    }
    Ok(devices)
}
