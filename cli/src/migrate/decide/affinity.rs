//! Keeps a vendor's DaemonSet off the nodes that have been taken over, with a rule in its node
//! affinity against the takeover label. This is for a DaemonSet that has no switch label.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use serde::Serialize;
use serde_json::{Value, json};

use crate::migrate::observed::daemon_set::DaemonSet;
use crate::migrate::observed::owner;
use crate::migrate::observed::view::{ANNOTATION, takeover_label};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The rule for one family in one DaemonSet.
#[derive(Clone, Debug, PartialEq)]
pub struct Exclusion {
    /// The DaemonSet's key.
    pub daemon_set: String,
    pub family: String,
}

/// What the admin must put in the source of a DaemonSet, because a tool owns its node affinity.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceChange {
    pub daemon_set: String,
    /// The tool.
    pub owner: String,
    /// The pod template's whole `affinity`, under that key, as charts take it in their values.
    pub values: Value,
}

/// The patch that adds the rule, or `None` if the DaemonSet has it already.
pub fn exclusion(set: &DaemonSet, family: &str) -> Option<Value> {
    let terms = terms_with_rule(set, family);
    (set.terms() != Some(&terms)).then(|| patch(set, family, Some("affinity"), terms))
}

/// The patch that undoes [`exclusion`], or `None` if we did not add the rule.
pub fn restoration(set: &DaemonSet, family: &str) -> Option<Value> {
    if !is_annotated(set, family) {
        return None;
    }
    let rule = rule(family);
    let mut terms = set.terms().cloned().unwrap_or_default();
    // The rule has since been put in the tool's source, so only the annotation is ours to remove.
    if owner::has_applied_affinity(set) {
        return Some(patch(set, family, None, terms));
    }
    let mut matches_all = false;
    for term in terms.iter_mut().filter(|term| !is_empty(term)) {
        term.match_expressions.iter_mut().for_each(|rules| rules.retain(|other| *other != rule));
        term.match_expressions.take_if(|rules| rules.is_empty());
        matches_all |= is_empty(term);
    }
    Some(patch(set, family, None, if matches_all { Vec::new() } else { terms }))
}

/// `None` unless a tool's source has a required node affinity that lacks the rule. The live object
/// may have the rule all the same, from a takeover that was made before the tool was known.
pub fn source_change(set: &DaemonSet, family: &str) -> Option<SourceChange> {
    let (owner, old, new) = (owner::tool(set)?, set.terms()?, terms_with_rule(set, family));
    let is_our_edit = is_annotated(set, family) && !owner::has_applied_affinity(set);
    let is_all_ours = is_our_edit && *old == only_the_rule(family);
    if is_all_ours || (*old == new && !is_our_edit) {
        return None;
    }
    let mut affinity = set.pod().affinity.clone()?;
    let node_affinity = affinity.node_affinity.as_mut()?;
    let required = node_affinity.required_during_scheduling_ignored_during_execution.as_mut()?;
    required.node_selector_terms = new;
    Some(SourceChange { daemon_set: set.key(), owner, values: json!({"affinity": affinity}) })
}

/// The families for which we have added the rule to this DaemonSet.
pub fn excluded_families(set: &DaemonSet) -> impl Iterator<Item = &str> {
    set.metadata.annotations.iter().flatten().filter_map(|(key, _)| key.strip_prefix(ANNOTATION))
}

fn is_annotated(set: &DaemonSet, family: &str) -> bool {
    excluded_families(set).any(|excluded| excluded == family)
}

fn rule(family: &str) -> NodeSelectorRequirement {
    let values = Some(vec!["true".into()]);
    NodeSelectorRequirement { key: takeover_label(family), operator: "NotIn".into(), values }
}

fn only_the_rule(family: &str) -> Vec<NodeSelectorTerm> {
    vec![NodeSelectorTerm { match_expressions: Some(vec![rule(family)]), match_fields: None }]
}

fn terms_with_rule(set: &DaemonSet, family: &str) -> Vec<NodeSelectorTerm> {
    let rule = rule(family);
    let mut terms = set.terms().cloned().unwrap_or_else(|| only_the_rule(family));
    // An empty term matches no node. With the rule in it, it would match most.
    for term in terms.iter_mut().filter(|term| !is_empty(term)) {
        let rules = term.match_expressions.get_or_insert_default();
        if !rules.contains(&rule) {
            rules.push(rule.clone());
        }
    }
    terms
}

fn is_empty(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().chain(&term.match_fields).all(Vec::is_empty)
}

/// A merge patch that sets the required terms, and sets our annotation or with `None` removes it.
fn patch(
    set: &DaemonSet,
    family: &str,
    annotation: Option<&str>,
    terms: Vec<NodeSelectorTerm>,
) -> Value {
    let old = set.pod().affinity.clone().unwrap_or_default();
    let has_preferred = (old.node_affinity.iter())
        .any(|node| node.preferred_during_scheduling_ignored_during_execution.is_some());
    // Removing the last term leaves no empty object behind, so the template is as it was before.
    let affinity = if !terms.is_empty() {
        json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
    } else if has_preferred {
        json!({"nodeAffinity": {REQUIRED: null}})
    } else if old.pod_affinity.is_some() || old.pod_anti_affinity.is_some() {
        json!({"nodeAffinity": null})
    } else {
        Value::Null
    };
    json!({
        "metadata": {
            "resourceVersion": set.metadata.resource_version,
            "annotations": {format!("{ANNOTATION}{family}"): annotation},
        },
        "spec": {"template": {"spec": {"affinity": affinity}}},
    })
}
