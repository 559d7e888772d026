//! Moves what a pod requires of vendors' node labels to selectors on its devices.

use polydra_families::conversion::{self, Condition, Offer};

use crate::convert::note::Note;
use crate::convert::yaml::Value;

const TERMS: [&str; 4] = [
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

/// Takes out of `spec` what can be said of the devices of `offer`, and returns it as CEL.
pub fn take(spec: &mut Value, offer: &Offer) -> Vec<String> {
    let mut taken = Vec::new();
    for (key, value) in spec.get("nodeSelector").map_or(&[][..], Value::entries).to_vec() {
        if let Some(condition) = value.text().and_then(|value| offer.label(&key, value)) {
            taken.push(condition);
            spec.prune(&["nodeSelector", &key]);
        }
    }
    let terms = TERMS.iter().try_fold(&mut *spec, |value, key| value.get_mut(key));
    if let Some(terms) = terms.and_then(Value::items_mut) {
        let (conditions, is_all) = take_terms(terms, offer);
        taken.extend(conditions);
        if is_all {
            spec.prune(&TERMS);
        }
    }
    taken.into_iter().filter_map(selector).collect()
}

/// Also says whether nothing is left. A term that is left empty would match no node.
fn take_terms(terms: &mut [Value], offer: &Offer) -> (Vec<Condition>, bool) {
    let whole_term = |term: &Value| {
        let requirements = term.items_of("matchExpressions");
        let conditions = requirements.iter().map(|requirement| condition(requirement, offer));
        let conditions = conditions.collect::<Option<Vec<_>>>()?;
        (!conditions.is_empty() && term.items_of("matchFields").is_empty()).then_some(conditions)
    };
    if let Some(mut all) = terms.iter().map(whole_term).collect::<Option<Vec<_>>>() {
        return match all.len() {
            0 => (Vec::new(), false),
            1 => (all.swap_remove(0), true),
            _ => (vec![any(all.into_iter().map(every).collect())], true),
        };
    }
    // Terms are alternatives, so a requirement can leave only if all of them have it.
    let has = |term: &Value, wanted| term.items_of("matchExpressions").contains(wanted);
    let first = terms.first().map_or(&[][..], |term| term.items_of("matchExpressions")).to_vec();
    let common = first.iter().filter(|wanted| terms.iter().all(|term| has(term, wanted)));
    let (moved, conditions): (Vec<_>, Vec<_>) =
        common.filter_map(|wanted| Some((wanted, condition(wanted, offer)?))).unzip();
    if moved.is_empty() {
        return (conditions, false);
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
    (conditions, is_all)
}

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

/// A warning for each vendor's label that `spec` still requires.
pub fn remaining(spec: &Value) -> Vec<Note> {
    let selected = spec.get("nodeSelector").map_or(&[][..], Value::entries).iter();
    let terms = spec.find(&TERMS).map_or(&[][..], Value::items).iter();
    let required = terms.flat_map(|term| term.items_of("matchExpressions"));
    let required = required.filter_map(|requirement| requirement.get("key"));
    let labels = selected.map(|(key, value)| (key.as_str(), value.at));
    labels
        .chain(required.filter_map(|key| Some((key.text()?, key.at))))
        .filter(|(key, _)| conversion::is_vendor_label(key))
        .map(|(key, at)| {
            let text = format!(
                "no device selector says exactly this of {key}, so it stays, and nodes must keep \
                 that label"
            );
            Note::at(at, text)
        })
        .collect()
}
