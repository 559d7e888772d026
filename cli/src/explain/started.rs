//! Explains a pod that has its node, or a claim that has its devices.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use kube::ResourceExt;
use polydra_api::classes::record::{ANNOTATION, DeviceRecord, Facts, Record};
use polydra_api::placement::Placement;
use polydra_kubernetes::objects::{AllocatedDevice, Quantities};
use polydra_model::DRIVER;
use serde::Deserialize;

use super::input::{Claim, PodClaim, Subject, phase};
use super::report::{Allocation, Cause, Report};

/// The devices that the subject's claims have so far.
pub fn allocations(subject: &Subject) -> Vec<Allocation> {
    let mut allocations = Vec::new();
    for claim in &subject.claims {
        for result in claim.allocated().into_iter().flat_map(Claim::results) {
            let Quantities(share) = result.consumed_capacity.clone().into();
            allocations.push(Allocation {
                claim: claim.name.clone(),
                request: result.request.clone(),
                driver: result.driver.clone(),
                pool: result.pool.clone(),
                device: result.device.clone(),
                share: share.into_iter().map(|(name, size)| (name, size.to_string())).collect(),
            });
        }
    }
    allocations
}

pub fn explain(subject: &Subject, report: &mut Report) {
    let is_allocated = subject.claims.iter().all(|claim| claim.allocated().is_some());
    report.fits = is_allocated.then_some(true);
    let Some(pod) = &subject.pod else {
        return report.add(Cause::Allocated, "it has its devices, and no pod that you can see");
    };
    add_progress(subject, pod, report);
    for ContainerStatus { name, state, .. } in container_statuses(pod) {
        if let Some(waiting) = state.as_ref().and_then(|state| state.waiting.as_ref())
            && let (Some(reason), Some(message)) = (&waiting.reason, &waiting.message)
        {
            report.notes.push(format!("{name} waits: {reason}: {message}"));
        }
    }
    let record = |status| recorded(subject, status).or_else(|| rebuilt(subject, pod, status));
    report.records = container_statuses(pod).filter_map(record).collect();
    if !subject.wants_devices() {
        report.notes.push("it asks for no device".into());
    } else if subject.claims.is_empty() && report.records.is_empty() {
        let note = "it has no claim and no record event; polydra devices shows what it holds";
        report.notes.push(note.into());
    }
}

/// Says how far the pod has come on its node.
fn add_progress(subject: &Subject, pod: &Pod, report: &mut Report) {
    let node = subject.spec().and_then(|spec| spec.node_name.as_deref()).unwrap_or("no node");
    let status = pod.status.clone().unwrap_or_default();
    // The kubelet prepares claims before it makes the sandbox, so a sandbox outdates any failure.
    let sandbox_condition = subject.condition("PodReadyToStartContainers");
    let has_sandbox = container_statuses(pod).any(|status| status.container_id.is_some())
        || sandbox_condition.is_some_and(|condition| condition.status == "True");
    let failure = subject.event_messages("FailedPrepareDynamicResources").next();
    let unallocated = subject.claims.iter().find(|claim| claim.pending().is_some());
    let (cause, message) = match phase(pod) {
        "Failed" if status.reason.as_deref() == Some("UnexpectedAdmissionError") => {
            let reason = status.message.unwrap_or_default();
            (Cause::PrepareFailed, format!("the kubelet of {node} rejected it: {reason}"))
        }
        phase @ ("Succeeded" | "Failed") => {
            let reason = status.message.map(|message| format!(": {message}")).unwrap_or_default();
            (Cause::Ended, format!("it has {} on {node}{reason}", phase.to_lowercase()))
        }
        "Running" => (Cause::Running, format!("it runs on {node}")),
        _ if let Some(PodClaim { name, .. }) = unallocated => (
            Cause::NotScheduled,
            format!(
                "its nodeName bypasses the scheduler, which must allocate claim {name}; use a \
                 nodeSelector"
            ),
        ),
        _ if let Some(failure) = failure.filter(|_| !has_sandbox) => {
            (Cause::PrepareFailed, format!("{node} cannot prepare it: {failure}"))
        }
        _ => (Cause::Starting, format!("it is starting on {node}")),
    };
    report.add(cause, message);
}

fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let status = pod.status.iter();
    let lists =
        status.flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

/// The container's newest allocation record, as the controller put it on an event.
fn recorded(subject: &Subject, container: &ContainerStatus) -> Option<Record> {
    let texts = subject.events.iter().rev().filter_map(|event| event.annotations().get(ANNOTATION));
    let mut records = texts.filter_map(|text| serde_json::from_str::<Record>(text).ok());
    records.find(|record| record.container == container.name)
}

/// As much of an allocation record as the pod and its claims still say once the event has expired.
fn rebuilt(subject: &Subject, pod: &Pod, status: &ContainerStatus) -> Option<Record> {
    let spec = subject.spec()?;
    let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    let container = containers.find(|container| container.name == status.name)?;
    let mut record = Record {
        placement: Placement::of(pod.annotations()).unwrap_or_default().reason,
        missing: vec!["the class and implementation, since the pod has no record event".into()],
        ..Record::of_started(pod, status)?
    };
    for pod_claim in &subject.claims {
        let Some(claim) = pod_claim.allocated() else { continue };
        let ours = claim.results().iter().filter(|result| result.driver == DRIVER);
        for result in ours.filter(|result| uses(pod, container, pod_claim, result)) {
            let reported = claim.status.of_device(result).and_then(|status| status.data.as_ref());
            let facts = reported.and_then(|data| Facts::deserialize(data).ok());
            let facts = facts.unwrap_or_default();
            let class = claim.spec.request_of(result).map(|request| &request.device_class_name);
            record.devices.push(DeviceRecord {
                claim: pod_claim.name.clone(),
                request: result.request.clone(),
                device_class: class.cloned().unwrap_or_default(),
                admin_access: result.admin_access,
                pool: result.pool.clone(),
                device: result.device.clone(),
                ..DeviceRecord::from(&facts)
            });
            record.software = facts.software;
        }
    }
    (!record.devices.is_empty()).then_some(record)
}

/// Whether the container has the device, by naming the claim or through an extended resource.
fn uses(pod: &Pod, container: &Container, claim: &PodClaim, result: &AllocatedDevice) -> bool {
    let request = result.parent_request();
    let mut named = container.resources.iter().flat_map(|resources| &resources.claims).flatten();
    let extended = pod.status.iter().flat_map(|status| &status.extended_resource_claim_status);
    let extended = extended.filter(|extended| extended.resource_claim_name == claim.name);
    let mut mappings = extended.flat_map(|extended| &extended.request_mappings);
    named.any(|entry| {
        entry.name == claim.name_in_pod && entry.request.as_ref().is_none_or(|name| name == request)
    }) || mappings
        .any(|mapping| mapping.container_name == container.name && mapping.request_name == request)
}
