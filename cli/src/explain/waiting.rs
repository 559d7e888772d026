//! Why a pod has no node. It looks first at what keeps the pod from the allocator, then at the
//! devices, and last at what only the scheduler knows.
//!
//! The scheduler and admission give their reasons only as prose, in conditions and events, so this
//! module has to recognize their wording.

use polydra_api::classes::unserved::{self, Unserved};
use polydra_api::placement::GATE;

use super::allocator::{MissingClass, timeout_advice};
use super::diagnosis::{analyse, stages};
use super::input::{ClaimState, ClusterState, PodClaim, Subject};
use super::inventory::{Inventory, NodeState};
use super::placement;
use super::report::{Cause, Finding, Report, first_and_more};

/// How the scheduler words the filters that we do not model.
const OTHER_FILTERS: [&str; 10] = [
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral",
    "Insufficient hugepages",
    "Too many pods",
    "affinity rules",
    "topology spread",
    "free ports",
    "volume",
    "Volume",
];
const UNMODELLED: &str = "explain does not model CPU, memory, the number of pods, ports, volumes, \
                          pod affinity or topology spread";

pub fn explain(subject: &Subject, cluster: &ClusterState, report: &mut Report) {
    let condition = subject.condition("PodScheduled").and_then(|found| found.message.as_deref());
    let scheduler_message = condition.or_else(|| subject.event_messages("FailedScheduling").next());
    report.scheduler = scheduler_message.map(str::to_owned);
    report.notes.clone_from(&cluster.notes);
    let scheduler_message = scheduler_message.unwrap_or_default();

    for gate in subject.gates().filter(|gate| *gate != GATE) {
        let message = format!("the scheduler leaves it alone until the gate {gate} is removed");
        report.add(Cause::Gated, message);
    }
    if placement::explain(subject, report) {
        // The scheduler has not seen the pod, so any such message is the controller's.
        report.scheduler = None;
        return;
    }
    for claim in &subject.claims {
        check_claim(subject, cluster, claim, report);
    }
    if let Some(cause) = Cause::of_refusal(scheduler_message).filter(|cause| !report.has(*cause)) {
        report.add(cause, scheduler_message);
    }
    if scheduler_message.contains("timed out trying to allocate devices") {
        let advice = cluster.release.and_then(timeout_advice);
        let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
        let message = format!("the scheduler gave up its search for devices{advice}");
        report.add(Cause::SchedulerTimeout, message);
    }

    let is_known = |claim: &PodClaim| claim.pending().is_some() || claim.allocated().is_some();
    let inventory = cluster.inventory.as_ref().filter(|_| subject.claims.iter().all(is_known));
    let fitting = inventory.map(|inventory| analyse(subject, cluster, inventory, report));
    if report.fits.is_none() {
        settle_without_search(subject, cluster, scheduler_message, report);
    }
    // The controller's event has the answer for a user who may not read the nodes.
    if inventory.is_none()
        && let Some(message) = subject.event_messages(unserved::REASON).next()
    {
        report.add(Cause::NotOffered, message);
    }
    if report.findings.is_empty() {
        let fitting = fitting.unwrap_or_default();
        let finding = without_cause(subject, inventory, &fitting, scheduler_message, report);
        report.add(finding.cause, finding.message);
    }
}

/// What to say when nothing was found in the pod's way.
fn without_cause(
    subject: &Subject,
    inventory: Option<&Inventory>,
    fitting: &[&NodeState],
    scheduler_message: &str,
    report: &mut Report,
) -> Finding {
    let names = Vec::from_iter(fitting.iter().map(|node| node.name().to_owned()));
    let nodes = (!names.is_empty() && report.fits.is_some()).then(|| first_and_more(&names));
    let names_other_filter = OTHER_FILTERS.iter().any(|text| scheduler_message.contains(text));
    let (cause, message) = match nodes {
        _ if !subject.wants_devices() => (Cause::OtherFilter, "it asks for no device".into()),
        Some(nodes) if subject.pod.is_none() => {
            (Cause::Unused, format!("no pod waits for it; it would fit on {nodes}"))
        }
        _ if names_other_filter && inventory.is_some() => (
            Cause::OtherFilter,
            format!("devices are there, but another filter refuses; {UNMODELLED}"),
        ),
        Some(nodes) if scheduler_message.is_empty() => {
            (Cause::Fits, format!("it fits on {nodes}, and the scheduler has yet to answer"))
        }
        Some(nodes) => {
            if let Some((inventory, node)) = inventory.zip(fitting.first()) {
                report.notes.extend(suspect_gate(subject, inventory, node, scheduler_message));
            }
            report.notes.push(UNMODELLED.into());
            (Cause::Fits, format!("it fits on {nodes} now; the scheduler's answer may be older"))
        }
        None if inventory.is_some() => (
            Cause::Unknown,
            "nothing that you may read is in its way; other namespaces may hold the devices".into(),
        ),
        None if scheduler_message.contains("cannot allocate all claims") => (
            Cause::Unknown,
            "the scheduler finds no devices for it, and you may not read enough to say why".into(),
        ),
        None => (Cause::Unknown, "you may not read enough to say which devices would fit".into()),
    };
    Finding { cause, message }
}

/// Warns that the scheduler may have `DRAExtendedResource` off. No object shows that, since a
/// DeviceClass keeps its resource's name. The only sign is a message that may just be old.
fn suspect_gate(
    subject: &Subject,
    inventory: &Inventory,
    node: &NodeState,
    scheduler_message: &str,
) -> Option<String> {
    let resource = subject.extended_resources.keys().find(|resource| {
        scheduler_message.contains(&format!("Insufficient {resource}"))
            && !inventory.has_plugin(node, resource)
    })?;
    let advice = Unserved::GateOff.message(resource, &[node.name()]);
    Some(format!("if it goes on waiting, then {advice}"))
}

/// Reports a claim that does not exist, cannot be made, or asks for a class that is closed to it.
fn check_claim(subject: &Subject, cluster: &ClusterState, claim: &PodClaim, report: &mut Report) {
    let name = &claim.name;
    let mention = format!("{}:", claim.name_in_pod);
    let mut failures = subject.event_messages("FailedResourceClaimCreation");
    let failure = failures.find(|message| message.split_whitespace().any(|word| word == mention));
    match (&claim.state, failure) {
        (ClaimState::Absent { kind }, _) => {
            report.add(Cause::MissingClaim, format!("there is no {kind} {name}"));
        }
        (ClaimState::Exists(claim), _) if claim.metadata.deletion_timestamp.is_some() => {
            report.add(Cause::MissingClaim, format!("claim {name} is being deleted"));
        }
        (ClaimState::Uncreated(_) | ClaimState::Forbidden, Some(failure)) => {
            let cause = Cause::of_refusal(failure).unwrap_or(Cause::ClaimRefused);
            report.add(cause, format!("no claim can be made from template {name}: {failure}"));
        }
        (ClaimState::Uncreated(_), None) => {
            report.notes.push(format!("no claim has been made from template {name} yet"));
        }
        _ => {}
    }
    for (_, request) in claim.pending().iter().flat_map(|spec| spec.choices()) {
        let class = &request.device_class_name;
        report.notes.extend(stages::explain_retired(cluster, class));
        if !report.has(Cause::Canary)
            && let Some(message) = stages::explain_closed(cluster, class, &report.namespace)
        {
            report.add(Cause::Canary, message);
        }
    }
}

/// Where our own search has no answer, a missing class or the scheduler's message may settle it.
/// What we could not evaluate then becomes a note.
fn settle_without_search(
    subject: &Subject,
    cluster: &ClusterState,
    scheduler_message: &str,
    report: &mut Report,
) {
    let mut names = subject.pending_requests().map(|request| &request.device_class_name);
    let missing = names.find(|name| match &cluster.classes {
        Some(classes) => classes.iter().all(|class| class.metadata.name != **name),
        None => scheduler_message.contains(&format!("device class {name} does not exist")),
    });
    let (cause, message) = match missing {
        Some(name) => {
            (Cause::MissingClass, stages::explain_missing(cluster, &MissingClass(name.clone())))
        }
        None if scheduler_message.contains("CEL runtime error") => {
            (Cause::SelectorError, "a selector fails on a device, as the scheduler says".into())
        }
        None => return,
    };
    report.fits = Some(false);
    let doubts = report.findings.extract_if(.., |finding| finding.cause == Cause::CannotEvaluate);
    report.notes.extend(doubts.map(|finding| finding.message));
    report.add(cause, message);
}
