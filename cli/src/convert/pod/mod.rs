//! Turns the extended resources of one pod spec into claims.

mod allotment;
mod demand;
mod placement;

use allotment::Allotment;
pub use demand::unconverted;
use demand::{ContainerIndex, Demand, SECTIONS};
use polydra_families::conversion::Offer;

use super::diagnostic::Diagnostic;
use super::template::{self, Claim, Owner, Templates};
use super::yaml::Value;
use polydra_kubernetes::names::to_label;

/// With a larger count, an older scheduler that finds too few free devices on a node tries them in
/// every order, until it times out.
const QUICK_COUNT: u32 = 8;

/// Converts `spec` in place. After an error, `spec` and `templates` may be half changed.
pub fn convert(
    spec: &mut Value,
    owner: &Owner,
    templates: &mut Templates,
    warnings: &mut Vec<Diagnostic>,
) -> Result<(), Vec<Diagnostic>> {
    let demands = demand::read(spec, warnings)?;
    let mut offers = Vec::new();
    for demand in demands.iter().filter(|demand| demand.count > 0) {
        if !offers.contains(&&demand.offer) {
            offers.push(&demand.offer);
        }
    }
    if offers.is_empty() {
        return Ok(());
    }
    let mut pod = Pod { spec, owner, templates, warnings };
    pod.check_scheduling().map_err(|error| vec![error])?;
    for offer in offers {
        let demands: Vec<_> = demands.iter().filter(|demand| demand.offer == *offer).collect();
        pod.replace(offer, &demands).map_err(|error| vec![error])?;
    }
    warnings.extend(placement::remaining(spec));
    Ok(())
}

struct Pod<'a> {
    spec: &'a mut Value,
    owner: &'a Owner,
    templates: &'a mut Templates,
    warnings: &'a mut Vec<Diagnostic>,
}

impl Pod<'_> {
    /// Refuses a pod that bypasses the scheduler, and warns of one that names another scheduler.
    fn check_scheduling(&mut self) -> Result<(), Diagnostic> {
        let given = |key| {
            self.spec.get(key).filter(|value| value.text().is_some_and(|text| !text.is_empty()))
        };
        if let Some(node) = given("nodeName") {
            let text = "nodeName skips the scheduler, which allocates claims; select the node by \
                        its label kubernetes.io/hostname";
            return Err(Diagnostic::at(node.offset, text));
        }
        if let Some(name) =
            given("schedulerName").filter(|name| name.text() != Some("default-scheduler"))
        {
            let text = "check that this scheduler allocates claims, or the pod never starts";
            self.warnings.push(Diagnostic::at(name.offset, text));
        }
        Ok(())
    }

    /// Replaces the containers' demands for one resource with claims.
    fn replace(&mut self, offer: &Offer, demands: &[&Demand]) -> Result<(), Diagnostic> {
        let asking: Vec<_> = demands.iter().copied().filter(|demand| demand.count > 0).collect();
        let allotments = if offer.needs_whole_claim() {
            allotment::in_one_claim(&asking, self.warnings)?
        } else {
            allotment::in_several_claims(&asking)
        };
        let selectors = placement::take(self.spec, offer);
        for allotment in allotments {
            let claim = self.claim(offer, &allotment, &selectors)?;
            let name = ("name", Value::from(&*claim.name));
            let template = self.templates.provide(self.owner, &claim);
            let source = ("resourceClaimTemplateName", Value::from(&*template));
            append(self.spec, "resourceClaims", Value::map([name.clone(), source]))?;
            for index in allotment.containers {
                if let Some(resources) =
                    self.container(index).and_then(|container| container.get_mut("resources"))
                {
                    append(resources, "claims", Value::map([name.clone()]))?;
                }
            }
        }
        for demand in demands {
            if let Some(container) = self.container(demand.container) {
                SECTIONS
                    .iter()
                    .for_each(|key| container.prune(&["resources", key, &offer.resource]));
            }
        }
        self.tolerate(&offer.resource)
    }

    fn claim(
        &mut self,
        offer: &Offer,
        allotment: &Allotment,
        from_node_labels: &[String],
    ) -> Result<Claim, Diagnostic> {
        let diagnostic =
            |text| Diagnostic::at(allotment.offset, format!("{}: {text}", offer.resource));
        let set = offer.set(allotment.count).map_err(diagnostic)?;
        self.warnings.extend(set.caveat.map(diagnostic));
        if allotment.count > QUICK_COUNT {
            self.warnings.push(diagnostic(
                "before Kubernetes 1.36, a claim for this many can stall the scheduler while a \
                 node has too few free",
            ));
        }
        let request = to_label(offer.resource.rsplit('/').next().unwrap_or_default(), 50);
        let existing = self.spec.items_of("resourceClaims");
        let is_taken =
            |name: &str| existing.iter().any(|claim| claim.text_of("name") == Some(name));
        let selectors = [offer.selector()].into_iter().chain(set.hosts.map(|hosts| hosts.cel()));
        Ok(Claim {
            name: template::unique(&request, is_taken),
            request,
            class: offer.class,
            count: allotment.count,
            selectors: selectors.chain(from_node_labels.iter().cloned()).collect(),
            match_attribute: set.match_attribute,
        })
    }

    fn container(&mut self, ContainerIndex { list, index }: ContainerIndex) -> Option<&mut Value> {
        self.spec.get_mut(list)?.items_mut()?.get_mut(index)
    }

    /// Adds the toleration that the admission plugin ExtendedResourceToleration gave the pod for
    /// this resource, and no longer will.
    fn tolerate(&mut self, resource: &str) -> Result<(), Diagnostic> {
        let covers = |toleration: &Value| {
            let is = |key, wanted| {
                toleration.text_of(key).is_none_or(|text| ["", wanted].contains(&text))
            };
            toleration.text_of("operator") == Some("Exists")
                && is("key", resource)
                && is("effect", "NoSchedule")
        };
        if self.spec.items_of("tolerations").iter().any(covers) {
            return Ok(());
        }
        let fields = [("key", resource), ("operator", "Exists"), ("effect", "NoSchedule")];
        append(self.spec, "tolerations", Value::map(fields.map(|(key, text)| (key, text.into()))))
    }
}

fn append(map: &mut Value, key: &str, item: Value) -> Result<(), Diagnostic> {
    map.append(key, item).ok_or_else(|| {
        Diagnostic::at(
            map.get(key).and_then(|value| value.offset),
            format!("expected {key} to be a list"),
        )
    })
}
