//! Claims for the same devices that a pod got from its vendor's plugin.

use polydra_families::conversion::Offer;
use polydra_kubernetes::names::to_label;

use super::allotment::{self, Allotment};
use super::demand::Demand;
use super::placement;
use crate::convert::template::{Claim, Owner, Templates, claim_name};
use crate::manifest::{Pod, nodes, use_claim};
use crate::yaml::{Diagnostic, Value};

/// Gives the pod claims for `demands`, which are all for one resource.
pub fn add_claims(
    object: &mut Value,
    pod: &Pod,
    demands: &[&Demand],
    templates: &mut Templates,
    owner: &Owner,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    let Some(Demand { offer, .. }) = demands.first() else { return Ok(()) };
    let allotments = if offer.needs_whole_claim() {
        allotment::in_one_claim(demands, warnings)?
    } else {
        allotment::in_several_claims(demands)
    };
    let chosen = choices(&pod.annotations(object), offer)?;
    let spec = object.make(&pod.path)?;
    let selectors = [placement::take(spec, offer), chosen].concat();
    for allotment in allotments {
        let mut claim = claim(offer, &allotment, &selectors, warnings)?;
        // Containers that share a claim need the most that any of them asks for, which may be all.
        let users =
            demands.iter().filter(|demand| allotment.containers.contains(&demand.container));
        let amounts: Option<Vec<_>> = users.map(|demand| demand.memory_mib).collect();
        claim.memory_mib = amounts.into_iter().flatten().max();
        if claim.memory_mib.is_some() {
            let text = "this share of memory needs the gate DRAConsumableCapacity and nodes that \
                        share by: memory. It is not enforced where the driver cannot; to require \
                        that, name a class with `enforced: [memory]` as its deviceClassName";
            warnings.push(Diagnostic::at(allotment.offset, text));
        }
        let name = claim_name(spec, &claim.request, |_| false);
        use_claim(spec, &name, &templates.provide(owner, &claim), &allotment.containers)?;
    }
    nodes::tolerate(spec, &offer.resource)
}

/// The selectors for the annotations with which the pod told a scheduler which devices it wants.
fn choices(annotations: &[&(String, Value)], offer: &Offer) -> Result<Vec<String>, Diagnostic> {
    let choice = |(key, value): &(String, Value)| {
        let cel = offer.annotation(key, value.text().filter(|text| !text.trim().is_empty())?)?;
        Some(cel.map_err(|reason| Diagnostic::at(value.offset, format!("{key}: {reason}"))))
    };
    annotations.iter().copied().filter_map(choice).collect()
}

fn claim(
    offer: &Offer,
    allotment: &Allotment,
    chosen: &[String],
    warnings: &mut Vec<Diagnostic>,
) -> Result<Claim, Diagnostic> {
    let diagnostic = |text| Diagnostic::at(allotment.offset, format!("{}: {text}", offer.resource));
    let set = offer.set(allotment.count).map_err(diagnostic)?;
    warnings.extend(set.caveat.map(diagnostic));
    warnings.extend(allotment.stall_warning());
    let selectors = [offer.selector()].into_iter().chain(set.hosts.map(|hosts| hosts.cel()));
    Ok(Claim {
        request: to_label(offer.resource.rsplit('/').next().unwrap_or_default(), 50),
        count: allotment.count,
        selectors: selectors.chain(chosen.iter().cloned()).collect(),
        memory_mib: None,
        match_attribute: set.match_attribute,
    })
}
