//! Whether the devices are there for a pod that waits, and if not, what is in the way.

use std::collections::BTreeMap;

use polydra_slices::Fault;

use super::blockers::blockers;
use super::cel::Judge;
use super::extended::Resource;
use super::fit::{Fit, Scene};
use super::fleet::{Fleet, Host};
use super::funnel::funnel;
use super::held::Held;
use super::nearest::{Change, nearest};
use super::need::{Ask, Compiler, Need};
use super::outcome::Outcome;
use super::placement::{bar, selects};
use super::report::{Cause, Finding, Funnel, Report, first_and_more, tally};
use super::subject::{Subject, Wanted};
use super::survey::Survey;
use super::{stages, unserved};

/// Sets `report.fits`. Where that is true, returns the nodes.
pub fn analyse<'a>(
    subject: &Subject,
    survey: &'a Survey,
    fleet: &'a Fleet,
    report: &mut Report,
) -> Vec<&'a Host> {
    let classes = survey.classes.as_deref().unwrap_or_default();
    let resources = subject.spec().map(|spec| Resource::all(spec, classes, &survey.pods));
    let resources = resources.unwrap_or_default();
    let mut compiler = Compiler { judge: Judge::new(fleet), classes };
    let needs = match needs(subject, &resources, &mut compiler) {
        Ok(needs) => needs,
        Err(class) => {
            report.fits = Some(false);
            report.find(Cause::MissingClass, stages::missing(survey, &class));
            return Vec::new();
        }
    };
    let placement = |host| placement(subject, host).filter(|_| survey.knows_nodes);
    let placed: Vec<_> = fleet.hosts.iter().map(placement).collect();
    let bars = fleet.hosts.iter().zip(&placed).map(|(host, bar)| {
        bar.clone().or_else(|| resources.iter().find_map(|own| own.bar(fleet, host)))
    });
    let scene = Scene::new(fleet, Held::new(fleet, &survey.claims), bars.collect());
    let mut fit = scene.fit(&needs);
    if needs.iter().flat_map(|need| &need.constraints).any(|rule| rule.is_distinct) {
        report.notes.extend(distinct_fault(fleet));
    }
    if let Some(field) = unmodelled(subject, &scene, &needs, &fit.outcome) {
        fit =
            Fit { hosts: Vec::new(), outcome: Outcome::Unsure(format!("{field} is not modelled")) };
    }

    report.funnels.extend(resources.iter().filter_map(|own| own.funnel(fleet, &placed)));
    let mut unserved = BTreeMap::new();
    for resource in &resources {
        let messages = unserved::messages(fleet, classes, resource, &placed);
        unserved.extend((!messages.is_empty()).then_some((&resource.name, messages)));
    }
    // That a funnel finds no device is misleading beside nodes that have them and do not serve them.
    let failure = |funnel: &Funnel| {
        let is_unserved = funnel.claim.is_empty() && unserved.contains_key(&funnel.request);
        funnel.failure().filter(|finding| !is_unserved || finding.cause > Cause::TooFew)
    };
    let not_offered =
        |message: &String| Finding { cause: Cause::NotOffered, message: message.clone() };
    let mut failures = Vec::from_iter(unserved.values().flatten().map(not_offered));
    failures.extend(report.funnels.iter().filter_map(failure));
    for (need, choices) in needs.iter().flat_map(|n| n.requests.iter().map(move |own| (n, own))) {
        let funnels: Vec<_> = choices.iter().map(|ask| funnel(&scene, need, ask)).collect();
        // Of several choices, the one that came nearest.
        let each: Option<Vec<_>> = funnels.iter().map(failure).collect();
        failures.extend(each.into_iter().flatten().rev().max_by_key(|own| own.cause));
        report.funnels.extend(funnels);
    }
    report.fits = match &fit.outcome {
        Outcome::Fits => survey.is_whole.then_some(true),
        Outcome::Unsure(_) | Outcome::TooHard => None,
        _ => Some(false),
    };
    let mut canaries = Vec::new();
    if let Some(finding) = fit.outcome.finding() {
        report.find(finding.cause, finding.message);
    } else if fit.outcome == Outcome::No {
        let usable = || fleet.hosts.iter().zip(&placed).filter(|own| own.1.is_none()).map(|o| o.0);
        for own in resources.iter().filter(|own| usable().all(|h| own.bar(fleet, h).is_some())) {
            report.in_the_way.extend(own.blockers(usable()));
            report.nearest.extend(own.nearest(usable()));
        }
        report.in_the_way.extend(blockers(&scene, &needs));
        canaries = stages::canaries(survey, &scene, &mut compiler, &needs, report);
        if failures.is_empty() {
            failures.push(together(&scene, &needs, report));
        }
        failures.into_iter().for_each(|own| report.find(own.cause, own.message));
    }
    if report.fits == Some(false) {
        advise(&scene, &needs, canaries, report);
        note_pauses(survey, report);
    }
    fit.hosts
}

fn distinct_fault(fleet: &Fleet) -> Option<String> {
    let how = match fleet.release {
        release if release.has(Fault::IgnoresDistinctValues) => {
            "does not enforce distinctAttribute"
        }
        release if release.has(Fault::ForgetsDistinctValues) => {
            "enforces distinctAttribute only against the last device of each request"
        }
        _ => return None,
    };
    Some(format!("the scheduler of {} {how}", fleet.release))
}

/// A field that could change the outcome, and that the search does not know.
fn unmodelled(
    subject: &Subject,
    scene: &Scene,
    needs: &[Need],
    outcome: &Outcome,
) -> Option<&'static str> {
    let mut requests =
        subject.claims.iter().filter_map(Wanted::pending).flat_map(|spec| spec.choices());
    if requests.any(|(_, request)| !request.derived_attributes.is_empty()) {
        return Some("derivedAttributes");
    }
    // These only take sets away, so they cannot turn a no into a yes.
    let mut devices = scene.usable().flat_map(|host| scene.fleet.on(host));
    let has_groups = devices.any(|device| {
        device.spec.consumes_counters.iter().any(|set| !set.compatibility_groups.is_empty())
            && needs.iter().flat_map(Need::asks).any(|ask| ask.may_select(device))
    });
    (has_groups && *outcome == Outcome::Fits).then_some("compatibilityGroups")
}

fn needs(
    subject: &Subject,
    resources: &[Resource],
    compiler: &mut Compiler,
) -> Result<Vec<Need>, String> {
    let mut needs = Vec::new();
    for (name, spec) in subject.claims.iter().filter_map(|own| Some((&own.name, own.pending()?))) {
        needs.push(compiler.need(name, spec)?);
    }
    for (name, spec) in resources.iter().filter_map(|own| Some((&own.name, own.claim()?))) {
        needs.push(Need { instead_of: Some(name.clone()), ..compiler.need("", &spec)? });
    }
    Ok(needs)
}

/// Why the pod may not use the node, which includes claims that have their devices elsewhere.
fn placement(subject: &Subject, host: &Host) -> Option<String> {
    let elsewhere = subject.claims.iter().find(|own| {
        let allocation = own.allocated().and_then(|own| own.1.allocation.as_ref());
        let selector = allocation.and_then(|own| own.node_selector.as_ref());
        selector.is_some_and(|selector| !selects(selector, &host.node))
    });
    let elsewhere = elsewhere.map(|own| format!("claim {} is allocated on another node", own.name));
    elsewhere.or_else(|| bar(subject.spec()?, &host.node))
}

/// The cause where no request's funnel fails.
fn together(scene: &Scene, needs: &[Need], report: &Report) -> Finding {
    let unbound = needs.iter().map(|own| Need { constraints: Vec::new(), ..own.clone() });
    let (cause, message) = if scene.usable().next().is_none() {
        let why = tally(scene.bars.iter().flatten().cloned());
        (Cause::NodeFilter, format!("the pod may use no node: {why}"))
    } else if !report.in_the_way.is_empty() {
        (Cause::InUse, "the devices that are free make no set that meets every request".into())
    } else if scene.fit(&unbound.collect::<Vec<_>>()).outcome == Outcome::Fits {
        (Cause::Constraint, "no set of devices meets the constraints between the requests".into())
    } else {
        let why = "each request finds devices, but no node can give all of them at once";
        (Cause::Conflict, why.into())
    };
    Finding { cause, message }
}

/// A family that was paused before its agent started has no device that a funnel could count.
fn note_pauses(survey: &Survey, report: &mut Report) {
    for (pause, nodes) in &survey.pauses {
        if !report.findings.iter().any(|finding| finding.message.contains(pause)) {
            report.notes.push(format!("on {}, {pause}", first_and_more(nodes)));
        }
    }
}

fn advise(scene: &Scene, needs: &[Need], first: Vec<Change>, report: &mut Report) {
    let failed: Vec<_> = report.funnels.iter().filter(|own| own.failure().is_some()).collect();
    let is_suspect = |need: &Need, ask: &Ask| {
        failed.is_empty()
            || failed.iter().any(|it| it.claim == need.claim && it.request == ask.name)
    };
    let found = nearest(scene, needs, first, is_suspect);
    report.nearest.extend(found);
}
