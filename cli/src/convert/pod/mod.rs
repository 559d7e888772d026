//! Turns one pod spec's extended resources into claims.

mod demand;
mod placement;
mod share;

pub use demand::strays;
use demand::{Demand, Place, SECTIONS};
use polydra_families::conversion::Offer;
use share::Share;

use super::note::Note;
use super::template::{self, Claim, Owner, Templates};
use super::yaml::Value;

/// With more, an older scheduler that finds too few free tries their permutations until it times out.
const QUICK_COUNT: u32 = 8;

/// On an error `spec` and `templates` may be half changed.
pub fn convert(
    spec: &mut Value,
    owner: &Owner,
    templates: &mut Templates,
    warnings: &mut Vec<Note>,
) -> Result<(), Vec<Note>> {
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
    warnings: &'a mut Vec<Note>,
}

impl Pod<'_> {
    fn check_scheduling(&mut self) -> Result<(), Note> {
        let given = |key| self.spec.get(key).filter(|v| v.text().is_some_and(|t| !t.is_empty()));
        if let Some(node) = given("nodeName") {
            let text = "nodeName skips the scheduler, which allocates claims; select the node by \
                        its label kubernetes.io/hostname";
            return Err(Note::at(node.at, text));
        }
        if let Some(name) = given("schedulerName").filter(|n| n.text() != Some("default-scheduler"))
        {
            let text = "check that this scheduler allocates claims, or the pod never starts";
            self.warnings.push(Note::at(name.at, text));
        }
        Ok(())
    }

    fn replace(&mut self, offer: &Offer, demands: &[&Demand]) -> Result<(), Note> {
        let asking: Vec<_> = demands.iter().copied().filter(|demand| demand.count > 0).collect();
        let shares = match offer.needs_whole_claim() {
            true => share::whole(&asking, self.warnings)?,
            false => share::loose(&asking),
        };
        let selectors = placement::take(self.spec, offer);
        for share in shares {
            let claim = self.claim(offer, &share, &selectors)?;
            let name = ("name", Value::from(&*claim.name));
            let template = self.templates.provide(self.owner, &claim);
            let source = ("resourceClaimTemplateName", Value::from(&*template));
            append(self.spec, "resourceClaims", Value::map([name.clone(), source]))?;
            for place in share.containers {
                if let Some(resources) = self.container(place).and_then(|c| c.get_mut("resources"))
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

    fn claim(&mut self, offer: &Offer, share: &Share, placed: &[String]) -> Result<Claim, Note> {
        let note = |text| Note::at(share.at, format!("{}: {text}", offer.resource));
        let set = offer.set(share.count).map_err(note)?;
        self.warnings.extend(set.caveat.map(note));
        if share.count > QUICK_COUNT {
            self.warnings.push(note(
                "before Kubernetes 1.36, a claim for this many can stall the scheduler while a \
                 node has too few free",
            ));
        }
        let request = template::label(offer.resource.rsplit('/').next().unwrap_or_default(), 50);
        let existing = self.spec.items_of("resourceClaims");
        let is_taken =
            |name: &str| existing.iter().any(|claim| claim.text_of("name") == Some(name));
        let selectors = [offer.selector()].into_iter().chain(set.hosts.map(|hosts| hosts.cel()));
        Ok(Claim {
            name: template::unique(&request, is_taken),
            request,
            class: offer.class,
            count: share.count,
            selectors: selectors.chain(placed.iter().cloned()).collect(),
            match_attribute: set.match_attribute,
        })
    }

    fn container(&mut self, (list, index): Place) -> Option<&mut Value> {
        self.spec.get_mut(list)?.items_mut()?.get_mut(index)
    }

    /// Adds what the ExtendedResourceToleration admission plugin gave the pod for this resource.
    fn tolerate(&mut self, resource: &str) -> Result<(), Note> {
        let covers = |toleration: &Value| {
            let is =
                |key, wanted| toleration.text_of(key).is_none_or(|t| ["", wanted].contains(&t));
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

fn append(map: &mut Value, key: &str, item: Value) -> Result<(), Note> {
    map.append(key, item).ok_or_else(|| {
        Note::at(map.get(key).and_then(|value| value.at), format!("expected {key} to be a list"))
    })
}
