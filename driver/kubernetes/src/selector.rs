//! Which nodes a pod's node selector and node affinity allow.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};

/// A node, as far as a selector can ask about it.
#[derive(Clone, Copy, Debug)]
pub struct NodeLabels<'a> {
    /// The node's name, which is the only field that `matchFields` supports.
    pub name: &'a str,
    /// The node's labels.
    pub labels: &'a BTreeMap<String, String>,
}

/// Whether a selector allows a node. The order of the variants makes `min` "and" and `max` "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// The selector rules the node out.
    No,
    /// The answer depends on an operator that is newer than this code. The caller decides which
    /// mistake is the safe one.
    Unknown,
    /// The selector allows the node.
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

impl NodeLabels<'_> {
    /// Whether a pod's `nodeName`, `nodeSelector` and required node affinity all allow this node.
    /// Taints are not considered.
    pub fn matches_pod(self, pod: &PodSpec) -> Match {
        let is_named_or_any =
            pod.node_name.as_deref().is_none_or(|name| name.is_empty() || name == self.name);
        Match::from(is_named_or_any && self.missing_label(pod).is_none())
            .min(self.matches_affinity(pod))
    }

    /// The key and the value of the first label in a pod's `nodeSelector` that this node lacks.
    pub fn missing_label(self, pod: &PodSpec) -> Option<(&String, &String)> {
        let mut wanted = pod.node_selector.iter().flatten();
        wanted.find(|(key, value)| self.labels.get(*key) != Some(value))
    }

    /// Whether a pod's required node affinity allows this node. A pod without one allows all.
    pub fn matches_affinity(self, pod: &PodSpec) -> Match {
        let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|affinity| {
            affinity.required_during_scheduling_ignored_during_execution.as_ref()
        });
        required.map_or(Match::Yes, |selector| self.matches(selector))
    }

    /// Whether any term of the selector allows this node.
    pub fn matches(self, selector: &NodeSelector) -> Match {
        let terms = selector.node_selector_terms.iter();
        terms.map(|term| self.matches_term(term)).max().unwrap_or(Match::No)
    }

    /// Every requirement must hold, and a term without requirements selects nothing.
    fn matches_term(self, term: &NodeSelectorTerm) -> Match {
        let on_labels = term.match_expressions.iter().flatten().map(|requirement| {
            holds(requirement, self.labels.get(&requirement.key).map(String::as_str))
        });
        let on_fields = term.match_fields.iter().flatten();
        let on_name = on_fields.map(|requirement| holds(requirement, Some(self.name)));
        on_labels.chain(on_name).min().unwrap_or(Match::No)
    }
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> Match {
    let listed = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || value.is_some_and(|value| listed.iter().any(|listed| listed == value));
    let order = || compare_numbers(value?, listed.first()?);
    Match::from(match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(Ordering::is_gt),
        "Lt" => order().is_some_and(Ordering::is_lt),
        _ => return Match::Unknown,
    })
}

/// Compares two texts for the operators `Gt` and `Lt`. `None` unless both are integers.
pub(crate) fn compare_numbers(left: &str, right: &str) -> Option<Ordering> {
    Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Match::{No, Unknown, Yes};
    use super::*;

    fn matches(spec: Value) -> Match {
        let labels = &[("a".into(), "2".into())].into();
        NodeLabels { name: "node", labels }.matches_pod(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn the_name_and_every_label_must_match() {
        for (spec, expected) in [
            (json!({}), Yes),
            (json!({"nodeName": "node", "nodeSelector": {"a": "2"}}), Yes),
            (json!({"nodeName": "other"}), No),
            (json!({"nodeSelector": {"a": "3"}}), No),
        ] {
            assert_eq!(matches(spec.clone()), expected, "{spec}");
        }
    }

    #[test]
    fn one_term_must_match_in_full_and_an_unknown_operator_counts_only_where_it_decides() {
        let rule =
            |key, operator, value| json!({"key": key, "operator": operator, "values": [value]});
        let term = |key, operator, value| json!({"matchExpressions": [rule(key, operator, value)]});
        for (terms, expected) in [
            (json!([term("a", "Lt", "2"), term("b", "NotIn", "true")]), Yes),
            (json!([term("a", "Gt", "1")]), Yes),
            (json!([term("a", "NotIn", "2"), term("b", "Exists", ""), {}]), No),
            (json!([{"matchFields": [rule("metadata.name", "In", "other")]}]), No),
            (json!([term("a", "Like", "2"), term("a", "In", "3")]), Unknown),
            (json!([term("a", "Like", "2"), term("a", "In", "2")]), Yes),
            (json!([{"matchExpressions": [rule("a", "Like", "2"), rule("a", "In", "3")]}]), No),
        ] {
            let selector = json!({"nodeSelectorTerms": terms});
            let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": selector});
            assert_eq!(matches(json!({"affinity": {"nodeAffinity": affinity}})), expected);
        }
    }
}
