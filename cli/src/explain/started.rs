//! A pod that has its node, or a claim that has its devices.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod};
use kube::ResourceExt;
use polydra_api::classes::record::{ANNOTATION, DeviceRecord, Record};
use polydra_model::DRIVER;

use super::extended::requested;
use super::objects::Allocated;
use super::report::{Allocation, Cause, Report};
use super::subject::{Subject, Wanted, phase};

pub fn list_allocations(subject: &Subject, report: &mut Report) {
    for wanted in &subject.claims {
        let results = wanted.allocated().into_iter().flat_map(|own| own.1.results());
        report.allocations.extend(results.map(|own| Allocation {
            claim: wanted.name.clone(),
            request: own.request.clone(),
            driver: own.driver.clone(),
            pool: own.pool.clone(),
            device: own.device.clone(),
            share: own.consumed_capacity.iter().map(|(k, v)| (k.clone(), v.to_string())).collect(),
        }));
    }
}

pub fn explain(subject: &Subject, report: &mut Report) {
    let is_allocated = subject.claims.iter().all(|own| own.allocated().is_some());
    report.fits = is_allocated.then_some(true);
    let Some(pod) = &subject.pod else {
        return report.find(Cause::Allocated, "it has its devices, and no pod that you can see");
    };
    let node = subject.spec().and_then(|own| own.node_name.as_deref()).unwrap_or("no node");
    let status = pod.status.clone().unwrap_or_default();
    let has_sandbox = statuses(pod).any(|own| own.container_id.is_some())
        || subject.condition("PodReadyToStartContainers").is_some_and(|own| own.status == "True");
    let failure = subject.told("FailedPrepareDynamicResources").next().filter(|_| !has_sandbox);
    let unallocated = subject.claims.iter().find(|own| own.pending().is_some());
    let (cause, message) = match (phase(pod), unallocated, failure) {
        ("Failed", ..) if status.reason.as_deref() == Some("UnexpectedAdmissionError") => {
            let why = status.message.unwrap_or_default();
            (Cause::PrepareFailed, format!("the kubelet of {node} rejected it: {why}"))
        }
        (phase @ ("Succeeded" | "Failed"), ..) => {
            let why = status.message.map(|why| format!(": {why}")).unwrap_or_default();
            (Cause::Ended, format!("it has {} on {node}{why}", phase.to_lowercase()))
        }
        ("Running", ..) => (Cause::Running, format!("it runs on {node}")),
        (_, Some(Wanted { name, .. }), _) => (
            Cause::NotScheduled,
            format!(
                "its nodeName bypasses the scheduler, which must allocate claim {name}; use a \
                 nodeSelector"
            ),
        ),
        (_, _, Some(why)) => (Cause::PrepareFailed, format!("{node} cannot prepare it: {why}")),
        _ => (Cause::Starting, format!("it is starting on {node}")),
    };
    report.find(cause, message);
    for own in statuses(pod) {
        let waiting = own.state.as_ref().and_then(|state| state.waiting.as_ref());
        let why = waiting.and_then(|own| own.reason.as_ref().zip(own.message.as_ref()));
        let name = &own.name;
        report.notes.extend(why.map(|(reason, text)| format!("{name} waits: {reason}: {text}")));
    }
    report.records = statuses(pod).filter_map(|own| record(subject, pod, own)).collect();
    if subject.claims.is_empty() {
        report.notes.push(match subject.spec().is_some_and(|own| !requested(own).is_empty()) {
            true => "a pod with no claim has no record; polydra devices shows what it holds".into(),
            false => "it asks for no device".into(),
        });
    }
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|s| [&s.init_container_statuses, &s.container_statuses]);
    lists.flatten().flatten()
}

/// The controller's, or, once its event has expired, as much as the claims still say.
fn record(subject: &Subject, pod: &Pod, status: &ContainerStatus) -> Option<Record> {
    let texts = subject.events.iter().rev().filter_map(|own| own.annotations().get(ANNOTATION));
    let mut written = texts.filter_map(|text| serde_json::from_str::<Record>(text).ok());
    if let Some(record) = written.find(|own| own.container == status.name) {
        return Some(record);
    }
    let spec = subject.spec()?;
    let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    let container = containers.find(|own| own.name == status.name)?;
    let state = status.state.as_ref()?;
    let running = state.running.as_ref().and_then(|own| own.started_at.as_ref());
    let started = running.or_else(|| state.terminated.as_ref()?.started_at.as_ref())?;
    let owner = pod.owner_references().iter().find(|own| own.controller == Some(true));
    let mut record = Record {
        namespace: pod.namespace().unwrap_or_default(),
        pod: pod.name_any(),
        pod_uid: pod.uid().unwrap_or_default(),
        owner: owner.map(|own| format!("{}/{}", own.kind, own.name)).unwrap_or_default(),
        container: status.name.clone(),
        started_at: started.0.to_string(),
        image: container.image.clone().unwrap_or_default(),
        image_digest: status.image_id.rsplit('@').next().unwrap_or_default().into(),
        node: spec.node_name.clone().unwrap_or_default(),
        missing: vec!["the class and implementation, since the pod has no record event".into()],
        ..Record::default()
    };
    for wanted in &subject.claims {
        let Some((spec, status)) = wanted.allocated() else { continue };
        let is_its = |own: &&Allocated| own.driver == DRIVER && uses(pod, container, wanted, own);
        for result in status.results().iter().filter(is_its) {
            let facts = status.facts(result).unwrap_or_default();
            let request = spec.choices().find(|(name, _)| *name == result.request);
            record.devices.push(DeviceRecord {
                claim: wanted.name.clone(),
                request: result.request.clone(),
                device_class: request
                    .map(|own| own.1.device_class_name.clone())
                    .unwrap_or_default(),
                admin_access: result.admin_access == Some(true),
                pool: result.pool.clone(),
                device: result.device.clone(),
                ..DeviceRecord::from(&facts)
            });
            record.software = facts.software;
        }
    }
    (!record.devices.is_empty()).then_some(record)
}

fn uses(pod: &Pod, container: &Container, wanted: &Wanted, result: &Allocated) -> bool {
    let request = result.request.split('/').next().unwrap_or_default();
    let mut named = container.resources.iter().flat_map(|own| own.claims.iter().flatten());
    let made = pod.status.as_ref().and_then(|own| own.extended_resource_claim_status.as_ref());
    let made = made.filter(|own| own.resource_claim_name == wanted.name);
    let mut mapped = made.iter().flat_map(|own| &own.request_mappings);
    named.any(|own| own.name == wanted.entry && own.request.as_ref().is_none_or(|it| it == request))
        || mapped.any(|own| own.container_name == container.name && own.request_name == request)
}
