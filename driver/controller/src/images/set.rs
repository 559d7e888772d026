//! Sets one pod's images: all of them, or none.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use polydra_api::classes::Attributes;
use polydra_api::placement::IMAGE_PLACEHOLDER;
use polydra_kubernetes::{ApiError, Event, PodReference};
use polydra_model::describe;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::choice::{Choice, NoImage, choose};
use crate::cluster::Cluster;
use crate::pods::{Allocation, Container, DEADLINE, LimitedCluster, TrackedPod, retry_delay, tell};

/// A claim or a slice may be a moment behind its pod, so this many failures get no event.
const QUIET_ATTEMPTS: u32 = 3;
/// A pod whose annotation has no image is tried again, which renews its event once that expires.
const RETRY_AFTER_MISMATCH: Duration = Duration::from_secs(300);

/// A patch of a pod's images, and the event that follows it.
pub type PodEdit = LocalBoxFuture<'static, ()>;

/// What the work for all waiting pods shares.
pub struct ImageSetter {
    pub limited: LimitedCluster,
    /// Takes each edit to be run apart from its pod's other work. The watch may report the patch,
    /// and so end that work, before the patch's answer has arrived and the event has been sent.
    pub edits: mpsc::UnboundedSender<PodEdit>,
}

enum Outcome {
    Set,
    /// The annotations do not give every waiting container an image. The text says why.
    Mismatch(String),
}

impl ImageSetter {
    /// Returns only once the pod has its images. Until then, events on the pod say why it has not.
    pub async fn set_until_done(&self, pod: &TrackedPod) {
        for attempt in 0.. {
            let permit = self.limited.permit().await;
            // The large futures are boxed, so that the many pods that wait for a permit stay small.
            let outcome = timeout(DEADLINE, Box::pin(self.set(pod))).await;
            let (event, delay) = match outcome.context("the API server did not answer").flatten() {
                Ok(Outcome::Set) => return,
                Ok(Outcome::Mismatch(message)) => {
                    (Some(Event::warning("NoImageForAccelerator", message)), RETRY_AFTER_MISMATCH)
                }
                Err(error) => {
                    let event = Event::warning("ImageNotSet", describe(error.as_ref()));
                    ((attempt >= QUIET_ATTEMPTS).then_some(event), retry_delay(attempt))
                }
            };
            if let Some(event) = event {
                // The next attempt sends the event again if this fails.
                drop(
                    Box::pin(tell(self.limited.cluster.api.client(), &pod.reference, &event)).await,
                );
            }
            drop(permit);
            sleep(delay).await;
        }
    }

    async fn set(&self, pod: &TrackedPod) -> Result<Outcome> {
        let uid = &pod.reference.uid;
        let mut operations = vec![json!({"op": "test", "path": "/metadata/uid", "value": uid})];
        let (mut chosen, mut mismatches) = (Vec::new(), Vec::new());
        for container in pod.containers.iter().filter(|container| container.waits_for_image()) {
            let Container { name, list, index, image_choices, .. } = container;
            let devices = devices(&self.limited.cluster, pod, container).await?;
            let annotation = image_choices.as_deref().ok_or(NoImage::MissingAnnotation);
            match annotation.and_then(|annotation| choose(annotation, &devices)) {
                Ok(Choice { image, key }) => {
                    let path = format!("/spec/{list}/{index}/image");
                    operations
                        .push(json!({"op": "test", "path": path, "value": IMAGE_PLACEHOLDER}));
                    operations.push(json!({"op": "replace", "path": path, "value": image}));
                    chosen.push(format!("container {name} gets {image}, the image for {key}"));
                }
                Err(cause) => {
                    mismatches.push(format!("annotation {} {cause}", Container::annotation(name)));
                }
            }
        }
        if !mismatches.is_empty() {
            return Ok(Outcome::Mismatch(mismatches.join("; ")));
        }
        let patch = Patch::Json(serde_json::from_value(operations.into())?);
        let (client, pod) = (self.limited.cluster.client(), pod.reference.clone());
        let (finished, outcome) = oneshot::channel();
        let edit = edit(client, pod, patch, chosen.join("; "));
        // If nobody runs the edit any more, `finished` is dropped with it and the wait fails.
        drop(self.edits.send(edit.map(|edited| drop(finished.send(edited))).boxed_local()));
        outcome.await?.context("cannot set the image")?;
        Ok(Outcome::Set)
    }
}

async fn edit(
    client: Client,
    pod: PodReference,
    patch: Patch<()>,
    message: String,
) -> Result<(), ApiError> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    pods.patch(&pod.name, &PatchParams::default(), &patch).await?;
    // The pod has its images, which a missing event does not undo.
    drop(tell(&client, &pod, &Event::normal("ImageChosen", message)).await);
    Ok(())
}

/// The attributes of the devices that decide a container's image. A container that uses no claim,
/// such as one that compiles for the others, goes by the devices of the whole pod.
async fn devices(
    cluster: &Cluster,
    pod: &TrackedPod,
    container: &Container,
) -> Result<Vec<Attributes>> {
    let users = (pod.containers.iter())
        .filter(|candidate| *candidate == container || container.claims.is_empty());
    let mut devices = Vec::new();
    for used in users.flat_map(|user| &user.claims) {
        let allocation = Allocation::get(cluster, pod, &used.claim).await?;
        let allocation = allocation
            .with_context(|| format!("claim {:?} is not allocated to this pod", used.claim))?;
        for grant in allocation.grants.iter().filter(|grant| grant.is_for(used)) {
            let unknown = || format!("node {} does not publish {}", grant.pool, grant.device);
            let published = cluster.fleet.borrow().attributes(&grant.pool, &grant.device).cloned();
            devices.push(published.with_context(unknown)?);
        }
    }
    Ok(devices)
}
