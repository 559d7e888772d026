//! Runs the allocator for a waiting pod, and turns its outcome into findings.

use std::collections::BTreeMap;

use polydra_kubernetes::objects::DeviceClass;

use super::blockers::blockers;
use super::extended::ExtendedResource;
use super::funnel::funnel;
use super::nearest::{Change, nearest};
use super::{parts, stages, unserved};
use crate::explain::allocator::{
    self, Allocator, Claim, Compiler, Exclusion, Fit, MissingClass, Outcome, Request,
};
use crate::explain::input::{ClusterState, Subject};
use crate::explain::inventory::{Holdings, Inventory, NodeState, allows};
use crate::explain::report::{Cause, Finding, Funnel, Report, first_and_more, tally};

/// What the steps of one analysis share.
struct Analysis<'a> {
    allocator: Allocator<'a>,
    classes: &'a [DeviceClass],
    claims: Vec<Claim>,
    resources: Vec<ExtendedResource<'a>>,
    /// For each node, why the pod may not use it, apart from a lack of extended resources.
    placement: Vec<Option<Exclusion>>,
}

/// Fills in the report's `fits`, funnels and findings. Returns the nodes where the pod would fit.
pub fn analyse<'a>(
    subject: &Subject,
    cluster: &'a ClusterState,
    inventory: &'a Inventory,
    report: &mut Report,
) -> Vec<&'a NodeState> {
    let classes = cluster.classes.as_deref().unwrap_or_default();
    let resources = ExtendedResource::all(&subject.extended_resources, classes, &cluster.pods);
    let mut compiler = Compiler::new(inventory, classes);
    let claims = match pending_claims(subject, &resources, &mut compiler) {
        Ok(claims) => claims,
        Err(missing) => {
            report.fits = Some(false);
            report.add(Cause::MissingClass, stages::explain_missing(cluster, &missing));
            return Vec::new();
        }
    };
    let placement = |node| placement(subject, node).filter(|_| cluster.knows_nodes);
    let placement = Vec::from_iter(inventory.nodes.iter().map(placement));
    let exclusions = inventory.nodes.iter().zip(&placement).map(|(node, exclusion)| {
        let shortage = || resources.iter().find_map(|resource| resource.shortage(inventory, node));
        exclusion.clone().or_else(shortage)
    });
    let holdings = Holdings::of_claims(inventory, &cluster.claims);
    let allocator = Allocator::new(inventory, holdings, exclusions.collect());
    let analysis = Analysis { allocator, classes, claims, resources, placement };

    let fit = analysis.fit(subject);
    let mut constraints = analysis.claims.iter().flat_map(|claim| &claim.constraints);
    if constraints.any(|constraint| constraint.is_distinct) {
        report.notes.extend(allocator::distinct_attribute_warning(inventory.release));
    }
    let mut failures = analysis.add_funnels(report);
    report.fits = match &fit.outcome {
        Outcome::Fits => cluster.is_complete.then_some(true),
        Outcome::Unsure(_) | Outcome::TooHard => None,
        _ => Some(false),
    };
    let mut suggested = Vec::new();
    if let Some(finding) = fit.outcome.finding() {
        report.add(finding.cause, finding.message);
    } else if fit.outcome == Outcome::DoesNotFit {
        analysis.add_blockers(report);
        let Analysis { allocator, claims, .. } = &analysis;
        suggested = stages::canaries(cluster, allocator, &mut compiler, claims, report);
        suggested.extend(parts::left_out(allocator, claims, report));
        if failures.is_empty() {
            failures.push(analysis.joint_failure(report));
        }
        failures.into_iter().for_each(|failure| report.add(failure.cause, failure.message));
    }
    if report.fits == Some(false) {
        analysis.add_nearest(suggested, report);
        mention_pauses(cluster, report);
    }
    fit.nodes
}

impl<'a> Analysis<'a> {
    fn fit(&self, subject: &Subject) -> Fit<'a> {
        let fit = self.allocator.fit(&self.claims);
        match self.unmodelled_field(subject, &fit.outcome) {
            None => fit,
            Some(field) => {
                let outcome = Outcome::Unsure(format!("{field} is not modelled"));
                Fit { outcome, nodes: Vec::new() }
            }
        }
    }

    /// A field that could change the outcome, and that the search does not know.
    fn unmodelled_field(&self, subject: &Subject, outcome: &Outcome) -> Option<&'static str> {
        if subject.pending_requests().any(|request| !request.derived_attributes.is_empty()) {
            return Some("derivedAttributes");
        }
        // Compatibility groups only rule sets out, so they cannot turn a no into a yes.
        let nodes = self.allocator.usable_nodes();
        let mut devices = nodes.flat_map(|node| self.allocator.inventory.devices_on(node));
        let requests = || self.claims.iter().flat_map(Claim::all_requests);
        let has_groups = devices.any(|device| {
            device.spec.consumes_counters.iter().any(|set| !set.compatibility_groups.is_empty())
                && requests().any(|request| request.may_select(device))
        });
        (has_groups && *outcome == Outcome::Fits).then_some("compatibilityGroups")
    }

    /// Adds a funnel for each extended resource and each request. Returns a finding for each that
    /// could not be met even if the pod asked for nothing else.
    fn add_funnels(&self, report: &mut Report) -> Vec<Finding> {
        let inventory = self.allocator.inventory;
        let mut unserved = BTreeMap::new();
        for resource in &self.resources {
            report.funnels.extend(resource.funnel(inventory, &self.placement));
            let messages = unserved::messages(inventory, self.classes, resource, &self.placement);
            unserved.extend((!messages.is_empty()).then_some((&resource.name, messages)));
        }
        // "No device" would mislead beside nodes that have the devices and do not serve them.
        let failure = |funnel: &Funnel| {
            let is_unserved = funnel.claim.is_empty() && unserved.contains_key(&funnel.request);
            funnel.failure().filter(|finding| !is_unserved || finding.cause > Cause::TooFew)
        };
        let not_offered =
            |message: &String| Finding { cause: Cause::NotOffered, message: message.clone() };
        let mut failures = Vec::from_iter(unserved.values().flatten().map(not_offered));
        failures.extend(report.funnels.iter().filter_map(failure));
        for claim in &self.claims {
            for choices in &claim.requests {
                let funnels = choices.iter().map(|request| funnel(&self.allocator, claim, request));
                let funnels = Vec::from_iter(funnels);
                // A request fails only if each subrequest does. Report the one that got furthest.
                let of_each: Option<Vec<_>> = funnels.iter().map(failure).collect();
                let last_first = of_each.into_iter().flatten().rev();
                failures.extend(last_first.max_by_key(|finding| finding.cause));
                report.funnels.extend(funnels);
            }
        }
        failures
    }

    /// Adds the pods in the way, and for a device plugin's resource the count that would fit.
    fn add_blockers(&self, report: &mut Report) {
        let inventory = self.allocator.inventory;
        let allowed = (inventory.nodes.iter().zip(&self.placement))
            .filter_map(|(node, exclusion)| exclusion.is_none().then_some(node));
        let allowed = Vec::from_iter(allowed);
        for resource in &self.resources {
            if allowed.iter().all(|node| resource.shortage(inventory, node).is_some()) {
                report.in_the_way.extend(resource.blockers(&allowed));
                report.nearest.extend(resource.nearest(&allowed));
            }
        }
        report.in_the_way.extend(blockers(&self.allocator, &self.claims));
    }

    /// The cause where each request could be met alone, and yet the pod does not fit.
    fn joint_failure(&self, report: &Report) -> Finding {
        let fits_without_constraints = || {
            let relax = |claim: &Claim| Claim { constraints: Vec::new(), ..claim.clone() };
            let relaxed = Vec::from_iter(self.claims.iter().map(relax));
            self.allocator.fit(&relaxed).outcome == Outcome::Fits
        };
        let (cause, message) = if self.allocator.usable_nodes().next().is_none() {
            let reasons =
                tally(self.allocator.exclusions.iter().flatten().map(Exclusion::to_string));
            (Cause::NodeFilter, format!("the pod may use no node: {reasons}"))
        } else if !report.in_the_way.is_empty() {
            (Cause::InUse, "the devices that are free make no set that meets every request".into())
        } else if fits_without_constraints() {
            let message = "no set of devices meets the constraints between the requests";
            (Cause::Constraint, message.into())
        } else {
            let message = "each request finds devices, but no node can give all of them at once";
            (Cause::Conflict, message.into())
        };
        Finding { cause, message }
    }

    /// Tries changes to the requests whose funnels fail, or to all requests if none does.
    fn add_nearest(&self, suggested: Vec<Change>, report: &mut Report) {
        let failed =
            Vec::from_iter(report.funnels.iter().filter(|funnel| funnel.failure().is_some()));
        let is_suspect = |claim: &Claim, request: &Request| {
            let is_of_request =
                |funnel: &&Funnel| funnel.claim == claim.name && funnel.request == request.name;
            failed.is_empty() || failed.iter().any(is_of_request)
        };
        let found = nearest(&self.allocator, &self.claims, suggested, is_suspect);
        report.nearest.extend(found);
    }
}

/// The pod's claims without devices, and those that the scheduler makes for extended resources.
fn pending_claims(
    subject: &Subject,
    resources: &[ExtendedResource],
    compiler: &mut Compiler,
) -> Result<Vec<Claim>, MissingClass> {
    let mut claims = Vec::new();
    for claim in &subject.claims {
        if let Some(spec) = claim.pending() {
            claims.push(compiler.claim(&claim.name, spec)?);
        }
    }
    for resource in resources {
        if let Some(spec) = resource.claim() {
            let extended_resource = Some(resource.name.clone());
            claims.push(Claim { extended_resource, ..compiler.claim("", &spec)? });
        }
    }
    Ok(claims)
}

/// Why the pod may not use the node: a claim that has its devices elsewhere, or a node filter.
fn placement(subject: &Subject, node: &NodeState) -> Option<Exclusion> {
    let elsewhere = subject.claims.iter().find_map(|claim| {
        let selector = claim.allocated()?.status.allocation.as_ref()?.node_selector.as_ref()?;
        (!allows(selector, node))
            .then(|| Exclusion::AllocatedElsewhere { claim: claim.name.clone() })
    });
    elsewhere.or_else(|| allocator::exclusion(subject.spec()?, node))
}

/// A family that was paused before its agent started has no device that a funnel could count, so
/// each pause that no finding names becomes a note.
fn mention_pauses(cluster: &ClusterState, report: &mut Report) {
    for (pause, nodes) in &cluster.pauses {
        if !report.findings.iter().any(|finding| finding.message.contains(pause)) {
            report.notes.push(format!("on {}, {pause}", first_and_more(nodes)));
        }
    }
}
