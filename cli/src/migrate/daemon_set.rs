//! A vendor's DaemonSet: which nodes it selects, and how to keep it off some.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use kube::ResourceExt;
use polydra_model::{Labels, VendorStack};
use serde::Serialize;
use serde_json::{Value, json};

use super::owner;
use super::view::{ANNOTATION, takeover_label};

/// A node label that the vendor provides for turning its plugin off.
pub struct Switch {
    pub key: &'static str,
    pub on: &'static str,
    pub off: &'static str,
}

/// What the admin must put in the source of a DaemonSet, because a tool owns its node affinity.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceChange {
    pub daemon_set: String,
    pub owner: String,
    /// The pod template's whole `affinity`, under that key, as charts take it.
    pub values: Value,
}

pub fn key(set: &DaemonSet) -> String {
    format!("{}/{}", set.namespace().unwrap_or_default(), set.name_any())
}

pub fn is_driver(set: &DaemonSet, stack: &VendorStack) -> bool {
    pod(set).into_iter().flat_map(|pod| &pod.containers).any(|container| {
        let command: Vec<_> =
            container.command.iter().chain(&container.args).flatten().cloned().collect();
        stack.is_driver(container.image.as_deref().unwrap_or_default(), &command)
    })
}

pub fn switch(set: &DaemonSet, stack: Option<&VendorStack>) -> Option<Switch> {
    let selector = pod(set)?.node_selector.as_ref()?;
    let mut switches = stack?
        .switch_labels
        .iter()
        .map(|&polydra_model::SwitchLabel { key, on, off }| Switch { key, on, off });
    switches.find(|switch| selector.get(switch.key).is_some_and(|value| value == switch.on))
}

pub fn selects(set: &DaemonSet, node: &str, labels: &Labels) -> bool {
    let fields = BTreeMap::from([("metadata.name".to_owned(), node.to_owned())]);
    let fits = |term: &NodeSelectorTerm| {
        !is_empty(term)
            && term.match_expressions.iter().flatten().all(|rule| holds(rule, labels))
            && term.match_fields.iter().flatten().all(|rule| holds(rule, &fields))
    };
    let mut selector = pod(set).into_iter().flat_map(|pod| pod.node_selector.iter().flatten());
    selector.all(|(key, value)| labels.get(key) == Some(value))
        && terms(set).is_none_or(|terms| terms.iter().any(fits))
}

/// The patch after which the takeover label keeps it off a node. `None` if it does already.
pub fn exclusion(set: &DaemonSet, family: &str) -> Option<Value> {
    let new = excluding_terms(set, family);
    (terms(set) != Some(&new)).then(|| patch(set, family, Some("affinity"), new))
}

/// `None` unless a tool's source has a required node affinity, and that lacks our rule. The rule may
/// be in the live object all the same, from a takeover before the tool was known.
pub fn source_change(set: &DaemonSet, family: &str) -> Option<SourceChange> {
    let (owner, old, new) = (owner::tool(set)?, terms(set)?, excluding_terms(set, family));
    let is_our_edit = is_annotated(set, family) && !owner::has_applied_affinity(set);
    let is_all_ours = is_our_edit && *old == only_rule(family);
    if is_all_ours || (*old == new && !is_our_edit) {
        return None;
    }
    let mut affinity = pod(set)?.affinity.clone()?;
    affinity
        .node_affinity
        .as_mut()?
        .required_during_scheduling_ignored_during_execution
        .as_mut()?
        .node_selector_terms = new;
    Some(SourceChange { daemon_set: key(set), owner, values: json!({"affinity": affinity}) })
}

fn is_annotated(set: &DaemonSet, family: &str) -> bool {
    set.annotations().contains_key(&format!("{ANNOTATION}{family}"))
}

fn only_rule(family: &str) -> Vec<NodeSelectorTerm> {
    vec![NodeSelectorTerm { match_expressions: Some(vec![rule(family)]), match_fields: None }]
}

fn excluding_terms(set: &DaemonSet, family: &str) -> Vec<NodeSelectorTerm> {
    let rule = rule(family);
    let mut new = terms(set).cloned().unwrap_or_else(|| only_rule(family));
    // An empty term matches no node, and would match most with the rule.
    for term in new.iter_mut().filter(|term| !is_empty(term)) {
        let rules = term.match_expressions.get_or_insert_default();
        if !rules.contains(&rule) {
            rules.push(rule.clone());
        }
    }
    new
}

/// The patch that undoes [`exclusion`]. `None` if that was not our doing.
pub fn restoration(set: &DaemonSet, family: &str) -> Option<Value> {
    if !is_annotated(set, family) {
        return None;
    }
    let rule = rule(family);
    let mut new = terms(set).cloned().unwrap_or_default();
    // The rule has since been put in the tool's source, so only our annotation is ours to remove.
    if owner::has_applied_affinity(set) {
        return Some(patch(set, family, None, new));
    }
    let mut matches_all = false;
    for term in new.iter_mut().filter(|term| !is_empty(term)) {
        term.match_expressions.iter_mut().for_each(|rules| rules.retain(|other| *other != rule));
        term.match_expressions.take_if(|rules| rules.is_empty());
        matches_all |= is_empty(term);
    }
    Some(patch(set, family, None, if matches_all { Vec::new() } else { new }))
}

/// Whether a change to its template replaces its pods.
pub fn rolls(set: &DaemonSet) -> bool {
    let strategy = set.spec.update_strategy.as_ref();
    strategy.and_then(|strategy| strategy.type_.as_deref()) != Some("OnDelete")
}

/// How far an unfinished rollout has come.
pub fn rollout(set: &DaemonSet) -> Option<String> {
    let status = set.status.clone().unwrap_or_default();
    let updated = status.updated_number_scheduled.unwrap_or_default();
    if status.observed_generation < set.metadata.generation {
        return Some("not begun".into());
    }
    let (desired, down) = (status.desired_number_scheduled, status.number_unavailable.unwrap_or(0));
    (rolls(set) && (updated < desired || down > 0))
        .then(|| format!("{updated} of {desired} pods updated, {down} unavailable"))
}

/// What may revert a change to it.
pub fn manager(set: &DaemonSet) -> Option<String> {
    let owner = set.owner_references().first().map(|o| format!("{} {}", o.kind, o.name));
    let addon = set.labels().get("addonmanager.kubernetes.io/mode");
    owner.or(addon.filter(|mode| *mode == "Reconcile").map(|_| "the add-on manager".into()))
}

fn patch(set: &DaemonSet, family: &str, note: Option<&str>, new: Vec<NodeSelectorTerm>) -> Value {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let old = pod(set).and_then(|pod| pod.affinity.clone()).unwrap_or_default();
    let node = old.node_affinity.unwrap_or_default();
    // Leaves no empty object behind, so that the template is what it was.
    let affinity = if !new.is_empty() {
        json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": new}}})
    } else if node.preferred_during_scheduling_ignored_during_execution.is_some() {
        json!({"nodeAffinity": {REQUIRED: null}})
    } else if old.pod_affinity.is_some() || old.pod_anti_affinity.is_some() {
        json!({"nodeAffinity": null})
    } else {
        Value::Null
    };
    json!({
        "metadata": {
            "resourceVersion": set.resource_version(),
            "annotations": {format!("{ANNOTATION}{family}"): note},
        },
        "spec": {"template": {"spec": {"affinity": affinity}}},
    })
}

fn rule(family: &str) -> NodeSelectorRequirement {
    let values = Some(vec!["true".into()]);
    NodeSelectorRequirement { key: takeover_label(family), operator: "NotIn".into(), values }
}

fn holds(rule: &NodeSelectorRequirement, labels: &Labels) -> bool {
    let (value, values) = (labels.get(&rule.key), rule.values.as_deref().unwrap_or_default());
    let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

fn is_empty(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}

fn pod(set: &DaemonSet) -> Option<&PodSpec> {
    set.spec.template.spec.as_ref()
}

fn terms(set: &DaemonSet) -> Option<&Vec<NodeSelectorTerm>> {
    let affinity = pod(set)?.affinity.as_ref()?.node_affinity.as_ref()?;
    let required = affinity.required_during_scheduling_ignored_during_execution.as_ref()?;
    Some(&required.node_selector_terms)
}
