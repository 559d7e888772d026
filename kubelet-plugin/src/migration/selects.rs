//! Whether a pod template selects a node. Taints do not count: they evict no DaemonSet's pod, and
//! ours is only passing.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use polydra_model::Labels;

pub fn selects(spec: &PodSpec, node: &str, labels: &Labels) -> bool {
    let affinity = spec.affinity.as_ref().and_then(|all| all.node_affinity.as_ref());
    let required =
        affinity.and_then(|own| own.required_during_scheduling_ignored_during_execution.as_ref());
    let matches = |term: &NodeSelectorTerm| {
        let on_labels = term.match_expressions.iter().flatten();
        let on_labels =
            on_labels.map(|rule| holds(rule, labels.get(&rule.key).map(String::as_str)));
        let on_name = term.match_fields.iter().flatten().map(|rule| holds(rule, Some(node)));
        let outcomes: Vec<_> = on_labels.chain(on_name).collect();
        !outcomes.is_empty() && !outcomes.contains(&false)
    };
    spec.node_name.as_deref().is_none_or(|name| name.is_empty() || name == node)
        && spec.node_selector.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && required.is_none_or(|required| required.node_selector_terms.iter().any(matches))
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_among = value.is_some_and(|value| values.iter().any(|listed| listed == value));
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match rule.operator.as_str() {
        "In" => is_among,
        "NotIn" => !is_among,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_selected(mut spec: Value) -> bool {
        spec["containers"] = json!([]);
        selects(&serde_json::from_value(spec).unwrap(), "n", &[("a".into(), "2".into())].into())
    }

    #[test]
    fn the_selector_and_any_one_term_must_match() {
        let terms = |terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            is_selected(json!({"affinity": {"nodeAffinity": required}}))
        };
        let term = |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
        assert!(is_selected(json!({})) && is_selected(json!({"nodeSelector": {"a": "2"}})));
        assert!(!is_selected(json!({"nodeSelector": {"a": "3"}})));
        assert!(terms(json!([term("a", "Lt", "2"), term("b", "NotIn", "true")])));
        assert!(terms(json!([term("a", "Gt", "1")])));
        assert!(!terms(json!([term("a", "NotIn", "2"), term("b", "Exists", ""), {}])));
        assert!(!terms(
            json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["m"]}]}])
        ));
    }
}
