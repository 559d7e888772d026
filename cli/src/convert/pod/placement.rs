//! Moves what a pod requires of vendors' node labels to selectors on its devices.

use polydra_families::conversion::{Condition, Offer};

use crate::manifest::nodes::NODE_SELECTOR_TERMS;
use crate::yaml::Value;

/// Removes from `spec` each requirement on a node label that can be said of the devices of `offer`
/// instead, and returns those as CEL selectors.
pub fn take(spec: &mut Value, offer: &Offer) -> Vec<String> {
    let mut taken = Vec::new();
    for (key, value) in spec.get("nodeSelector").map_or(&[][..], Value::entries).to_vec() {
        if let Some(condition) = value.text().and_then(|value| offer.label(&key, value)) {
            taken.push(condition);
            spec.prune(&["nodeSelector", &key]);
        }
    }
    let terms = NODE_SELECTOR_TERMS.iter().try_fold(&mut *spec, |value, key| value.get_mut(key));
    if let Some(terms) = terms.and_then(Value::items_mut) {
        let Taken { conditions, is_all } = take_terms(terms, offer);
        taken.extend(conditions);
        if is_all {
            spec.prune(&NODE_SELECTOR_TERMS);
        }
    }
    taken.into_iter().filter_map(selector).collect()
}

/// What was taken out of a required node affinity.
#[derive(Default)]
struct Taken {
    conditions: Vec<Condition>,
    /// Whether the whole affinity must now go. A term that is left empty would match no node.
    is_all: bool,
}

fn take_terms(terms: &mut [Value], offer: &Offer) -> Taken {
    let whole_term = |term: &Value| {
        let requirements = term.items_of("matchExpressions");
        let conditions = requirements.iter().map(|requirement| condition(requirement, offer));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        (!conditions.is_empty() && term.items_of("matchFields").is_empty()).then_some(conditions)
    };
    if let Some(mut all) = terms.iter().map(whole_term).collect::<Option<Vec<_>>>() {
        return match all.len() {
            0 => Taken::default(),
            1 => Taken { conditions: all.swap_remove(0), is_all: true },
            _ => {
                let either = any(all.into_iter().map(every).collect());
                Taken { conditions: vec![either], is_all: true }
            }
        };
    }
    // Terms are alternatives, so a requirement can be moved only if all of them have it.
    let has = |term: &Value, wanted| term.items_of("matchExpressions").contains(wanted);
    let first = terms.first().map_or(&[][..], |term| term.items_of("matchExpressions")).to_vec();
    let common = first.iter().filter(|wanted| terms.iter().all(|term| has(term, wanted)));
    let (moved, conditions): (Vec<_>, Vec<_>) =
        common.filter_map(|wanted| Some((wanted, condition(wanted, offer)?))).unzip();
    if moved.is_empty() {
        return Taken { conditions, is_all: false };
    }
    let mut is_all = false;
    for term in terms {
        if let Some(requirements) = term.get_mut("matchExpressions").and_then(Value::items_mut) {
            requirements.retain(|requirement| !moved.contains(&requirement));
            if requirements.is_empty() {
                term.prune(&["matchExpressions"]);
                is_all |= term.items_of("matchFields").is_empty();
            }
        }
    }
    Taken { conditions, is_all }
}

/// What a requirement on a node label says of the devices, or `None` if no selector says exactly
/// that.
fn condition(requirement: &Value, offer: &Offer) -> Option<Condition> {
    let key = requirement.text_of("key")?;
    let values = requirement.items_of("values").iter();
    let values = values.map(|value| offer.label(key, value.text()?)).collect::<Option<Vec<_>>>();
    let is_one_of = any(values.filter(|values| !values.is_empty())?);
    match requirement.text_of("operator")? {
        "In" => Some(is_one_of),
        "NotIn" => Some(Condition::Selector(format!("!({})", selector(is_one_of)?))),
        _ => None,
    }
}

fn selector(condition: Condition) -> Option<String> {
    if let Condition::Selector(expression) = condition { Some(expression) } else { None }
}

fn any(conditions: Vec<Condition>) -> Condition {
    let selectors = conditions.into_iter().map(selector).collect::<Option<_>>();
    join(selectors.unwrap_or_default(), " || ")
}

fn every(conditions: Vec<Condition>) -> Condition {
    join(conditions.into_iter().filter_map(selector).collect(), " && ")
}

fn join(selectors: Vec<String>, operator: &str) -> Condition {
    match selectors.as_slice() {
        [] => Condition::Implied,
        [only] => Condition::Selector(only.clone()),
        _ => Condition::Selector(format!("({})", selectors.join(&format!("){operator}(")))),
    }
}
