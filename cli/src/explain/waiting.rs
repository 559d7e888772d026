//! Why a pod has no node: first what keeps it from the allocator, then the devices, and last what
//! only the scheduler knows.

use kube::ResourceExt;
use polydra_api::classes::unserved::{self, Unserved};
use polydra_slices::Fault;

use super::analysis::analyse;
use super::extended::requested;
use super::fleet::{Fleet, Host};
use super::report::{Cause, Report, first_and_more};
use super::stages;
use super::subject::{State, Subject, Wanted};
use super::survey::Survey;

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

pub fn explain(subject: &Subject, survey: &Survey, report: &mut Report) {
    let condition = subject.condition("PodScheduled").and_then(|own| own.message.as_deref());
    let said = condition.or_else(|| subject.told("FailedScheduling").next());
    report.scheduler = said.map(str::to_owned);
    report.notes.clone_from(&survey.notes);
    let said = said.unwrap_or_default();

    for gate in subject.spec().and_then(|own| own.scheduling_gates.as_ref()).into_iter().flatten() {
        let message =
            format!("the scheduler leaves it alone until the gate {} is removed", gate.name);
        report.find(Cause::Gated, message);
    }
    for wanted in &subject.claims {
        check_claim(subject, survey, wanted, report);
    }
    match refusal(said) {
        Some(cause) if !report.has(cause) => report.find(cause, said),
        _ => {}
    }
    if said.contains("timed out trying to allocate devices") {
        report.find(Cause::SchedulerTimeout, timeout(survey));
    }

    let is_known =
        subject.claims.iter().all(|own| own.pending().is_some() || own.allocated().is_some());
    let fleet = survey.fleet.as_ref().filter(|_| is_known);
    let hosts = fleet.map(|fleet| analyse(subject, survey, fleet, report)).unwrap_or_default();
    if report.fits.is_none() {
        from_scheduler(subject, survey, said, report);
    }
    // The controller's event has the answer for a user who may not read the nodes.
    if let Some(message) = subject.told(unserved::REASON).next().filter(|_| fleet.is_none()) {
        report.find(Cause::NotOffered, message);
    }
    if !report.findings.is_empty() {
        return;
    }
    let names = Vec::from_iter(hosts.iter().map(|host| host.name.clone()));
    let place = (!names.is_empty()).then(|| first_and_more(&names));
    let wants_devices =
        !subject.claims.is_empty() || subject.spec().is_some_and(|own| !requested(own).is_empty());
    let (cause, message) = match place.filter(|_| report.fits.is_some()) {
        _ if !wants_devices => (Cause::OtherFilter, "it asks for no device".into()),
        Some(place) if subject.pod.is_none() => {
            (Cause::Unused, format!("no pod waits for it; it would fit on {place}"))
        }
        _ if OTHER_FILTERS.iter().any(|words| said.contains(words)) && fleet.is_some() => (
            Cause::OtherFilter,
            format!("devices are there, but another filter refuses; {UNMODELLED}"),
        ),
        Some(place) if said.is_empty() => {
            (Cause::Fits, format!("it fits on {place}, and the scheduler has yet to answer"))
        }
        Some(place) => {
            report
                .notes
                .extend(fleet.and_then(|fleet| ignored_class(subject, fleet, &hosts, said)));
            report.notes.push(UNMODELLED.into());
            (Cause::Fits, format!("it fits on {place} now; the scheduler's answer may be older"))
        }
        None if fleet.is_some() => (
            Cause::Unknown,
            "nothing that you may read is in its way; other namespaces may hold the devices".into(),
        ),
        None if said.contains("cannot allocate all claims") => (
            Cause::Unknown,
            "the scheduler finds no devices for it, and you may not read enough to say why".into(),
        ),
        None => (Cause::Unknown, "you may not read enough to say which devices would fit".into()),
    };
    report.find(cause, message);
}

/// A DeviceClass keeps its resource's name when the scheduler's gate is off, which no object shows.
/// The scheduler's message is the only sign, and that may just be old.
fn ignored_class(
    subject: &Subject,
    fleet: &Fleet,
    fitting: &[&Host],
    said: &str,
) -> Option<String> {
    let host = fitting.first()?;
    let resource = requested(subject.spec()?).into_keys().find(|resource| {
        said.contains(&format!("Insufficient {resource}")) && !fleet.has_plugin(host, resource)
    })?;
    Some(format!(
        "if it goes on waiting, then {}",
        Unserved::GateOff.message(&resource, &[&host.name])
    ))
}

/// `allocationMode: All` would avoid the search, but crashes some releases and defeats quotas.
fn timeout(survey: &Survey) -> String {
    let why = match survey.release.filter(|release| release.has(Fault::TriesEveryOrder)) {
        Some(release) => format!(
            "; if no set exists, {release} tries every order of them first, so ask for no more \
             than a node has free, or upgrade to 1.36.2 or later"
        ),
        None => String::new(),
    };
    format!("the scheduler gave up its search for devices{why}")
}

/// Recognizes admission's answer, wherever it was passed on.
fn refusal(message: &str) -> Option<Cause> {
    let is_quota = message.contains("exceeded quota") || message.contains("failed quota");
    is_quota
        .then_some(Cause::Quota)
        .or(message.contains("polydra-canaries").then_some(Cause::Canary))
}

fn check_claim(subject: &Subject, survey: &Survey, wanted: &Wanted, report: &mut Report) {
    let name = &wanted.name;
    let about = format!("{}:", wanted.entry);
    let mut failures = subject.told("FailedResourceClaimCreation");
    let failure = failures.find(|own| own.split_whitespace().any(|word| word == about));
    match (&wanted.state, failure) {
        (State::Absent(kind), _) => {
            report.find(Cause::MissingClaim, format!("there is no {kind} {name}"));
        }
        (State::Exists(claim), _) if claim.metadata.deletion_timestamp.is_some() => {
            report.find(Cause::MissingClaim, format!("claim {name} is being deleted"));
        }
        (State::Uncreated(_) | State::Forbidden, Some(why)) => {
            let cause = refusal(why).unwrap_or(Cause::ClaimRefused);
            report.find(cause, format!("no claim can be made from template {name}: {why}"));
        }
        (State::Uncreated(_), None) => {
            report.notes.push(format!("no claim has been made from template {name} yet"));
        }
        _ => {}
    }
    for (_, request) in wanted.pending().iter().flat_map(|spec| spec.choices()) {
        let class = &request.device_class_name;
        report.notes.extend(stages::retired(survey, class));
        match stages::refusal(survey, class, &report.namespace) {
            Some(why) if !report.has(Cause::Canary) => report.find(Cause::Canary, why),
            _ => {}
        }
    }
}

/// What the scheduler's words or the classes alone settle, where our own answer is open.
fn from_scheduler(subject: &Subject, survey: &Survey, said: &str, report: &mut Report) {
    let pending = subject.claims.iter().filter_map(Wanted::pending);
    let mut classes = pending.flat_map(|spec| spec.choices()).map(|own| &own.1.device_class_name);
    let missing = classes.find(|class| match &survey.classes {
        Some(all) => all.iter().all(|own| own.name_any() != **class),
        None => said.contains(&format!("device class {class} does not exist")),
    });
    let (cause, message) = match missing {
        Some(class) => (Cause::MissingClass, stages::missing(survey, class)),
        None if said.contains("CEL runtime error") => {
            (Cause::SelectorError, "a selector fails on a device, as the scheduler says".into())
        }
        None => return,
    };
    report.fits = Some(false);
    let doubts = report.findings.extract_if(.., |own| own.cause == Cause::CannotEvaluate);
    report.notes.extend(doubts.map(|own| own.message));
    report.find(cause, message);
}
