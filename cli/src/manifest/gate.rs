//! Makes a pod wait for the controller to choose its job's hardware.

use polydra_api::placement::{GATE, REQUEST_PREFIX, Request};
use polydra_families::conversion::Offer;

use super::containers::ContainerIndex;
use super::pods::Pod;
use crate::yaml::{Diagnostic, Value};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const IMAGES_PREFIX: &str = "image.polydra.dev/";

/// Adds the scheduling gate, and the request for the claim that the pod calls `claim`.
pub fn gate(
    object: &mut Value,
    pod: &Pod,
    claim: &str,
    request: &Request,
) -> Result<(), Diagnostic> {
    let error = |text: String| Diagnostic::at(pod.spec(object).offset, text);
    let request = serde_json::to_string(request).map_err(|cause| error(cause.to_string()))?;
    let path = pod.annotations_path().ok_or_else(|| {
        error(format!(
            "this pod spec of a {} has no metadata to hold the request; use polydra claim \
             --template, or the class's resource in the limits",
            pod.kind
        ))
    })?;
    // Metadata goes before the spec, where people write it.
    if let Some(entries) = object.make(pod.outer(1))?.entries_mut()
        && matches!(entries.as_slice(), [(only, _)] if only == "spec")
    {
        entries.insert(0, ("metadata".into(), Value::map([])));
    }
    object.make(&path)?.set(&[&format!("{REQUEST_PREFIX}{claim}")], &*request)?;
    let spec = object.make(&pod.path)?;
    let gate = Value::map([("name", GATE.into())]);
    if spec.items_of("schedulingGates").contains(&gate) {
        return Ok(());
    }
    spec.push(&["schedulingGates"], gate)
}

/// Whether Kueue admits the pods. It reads their templates to count devices, so those must exist.
pub fn is_queued(object: &Value, pod: &Pod) -> bool {
    let mut holders = (1..=pod.path.len()).filter_map(|levels| object.at(pod.outer(levels)));
    holders.any(|holder| holder.at(&["metadata", "labels", QUEUE_LABEL]).is_some())
}

/// Whether the pod lists an image for each kind of hardware for this container. If it does not,
/// its one image is built for the vendor whose resource it asks for.
pub fn lists_images(object: &Value, pod: &Pod, container: ContainerIndex) -> bool {
    let name = container.name(pod.spec(object));
    pod.annotations(object).iter().any(|(key, _)| key.strip_prefix(IMAGES_PREFIX) == Some(name))
}

/// Refuses a pod that chooses among its vendor's devices by an annotation, since a request for a
/// class would lose that choice.
pub fn refuse_choices(object: &Value, pod: &Pod, offer: &Offer) -> Result<(), Diagnostic> {
    let chooses = |(key, value): &&(String, Value)| {
        value.text().is_some_and(|value| offer.annotation(key, value).is_some())
    };
    pod.annotations(object).iter().find(chooses).map_or(Ok(()), |(key, value)| {
        let text =
            format!("{key} does not apply to a class; remove it, and use polydra claim --model");
        Err(Diagnostic::at(value.offset, text))
    })
}
