//! Makes a pod wait for the controller to choose its job's hardware.

use polydra_api::placement::{GATE, IMAGE_PLACEHOLDER, REQUEST_PREFIX, Request};
use polydra_families::conversion::Offer;

use super::containers::ContainerIndex;
use super::pods::Pod;
use crate::yaml::{Diagnostic, Value};

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// Adds the scheduling gate, and the request for the claim that the pod calls `claim`.
pub fn gate(
    object: &mut Value,
    pod: &Pod,
    claim: &str,
    request: &Request,
) -> Result<(), Diagnostic> {
    let error = |text: String| Diagnostic::at(pod.spec(object).offset, text);
    if has_other_request(object, pod, claim, request) {
        return Err(error(format!(
            "these pods already get another request in {REQUEST_PREFIX}{claim}; remove that, or \
             use polydra convert --class if other pods need it"
        )));
    }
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

/// Whether the annotation for this claim already asks for something else. KServe gives a leader and
/// its workers the same annotations, so replacing it could change what other pods get.
pub fn has_other_request(object: &Value, pod: &Pod, claim: &str, request: &Request) -> bool {
    let written = pod.setting(object, &format!("{REQUEST_PREFIX}{claim}")).and_then(Value::text);
    written.is_some_and(|written| {
        serde_json::from_str::<Request>(written).ok().as_ref() != Some(request)
    })
}

/// Whether Kueue admits the pods. It reads their templates to count devices, so those must exist.
pub fn is_queued(object: &Value, pod: &Pod) -> bool {
    let mut holders = (1..=pod.path.len()).filter_map(|levels| object.at(pod.outer(levels)));
    holders.any(|holder| holder.at(&["metadata", "labels", QUEUE_LABEL]).is_some())
}

/// Whether the container's image is chosen from a list, to suit its hardware. Any other image is
/// built for the vendor whose resource the container asks for, even if the pod has such a list.
pub fn lists_images(object: &Value, pod: &Pod, container: ContainerIndex) -> bool {
    container.get(pod.spec(object)).and_then(|written| written.text_of("image"))
        == Some(IMAGE_PLACEHOLDER)
}

/// Refuses a pod that chooses among its vendor's devices by an annotation, since a request for a
/// class would lose that choice.
pub fn refuse_choices(object: &Value, pod: &Pod, offer: &Offer) -> Result<(), Diagnostic> {
    let chooses = |(key, value): &&(String, Value)| {
        value.text().is_some_and(|value| offer.annotation(key, value).is_some())
    };
    pod.annotations(object).into_iter().find(chooses).map_or(Ok(()), |(key, value)| {
        let text =
            format!("{key} does not apply to a class; remove it, and use polydra claim --model");
        Err(Diagnostic::at(value.offset, text))
    })
}
