//! The node filters that we model: cordons, taints, the node selector and required node affinity.

use std::fmt;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodSpec, Toleration};

use super::objects::{Node, Taint};

impl Taint {
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        let tolerates = |own: &Toleration| {
            let is_any_or = |text: &Option<String>, ours: &str| {
                text.as_deref().is_none_or(|text| text.is_empty() || text == ours)
            };
            let value = own.value.as_deref().unwrap_or_default();
            is_any_or(&own.key, &self.key)
                && is_any_or(&own.effect, &self.effect)
                && match own.operator.as_deref().unwrap_or_default() {
                    "Exists" => true,
                    "" | "Equal" => value == self.value,
                    operator => compares(&self.value, operator, value),
                }
        };
        matches!(&*self.effect, "NoSchedule" | "NoExecute") && !tolerations.iter().any(tolerates)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// Why the pod may not use the node.
pub fn bar(pod: &PodSpec, node: &Node) -> Option<String> {
    let tolerations = pod.tolerations.as_deref().unwrap_or_default();
    let cordon = || Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        value: String::new(),
        effect: "NoSchedule".into(),
    };
    if node.spec.unschedulable && cordon().repels(tolerations) {
        return Some("the node is cordoned".into());
    }
    let mut labels = pod.node_selector.iter().flatten();
    if let Some((key, value)) =
        labels.find(|(key, own)| node.metadata.labels.get(*key) != Some(own))
    {
        return Some(format!("the node lacks the label {key}={value}"));
    }
    let affinity = pod.affinity.as_ref().and_then(|own| own.node_affinity.as_ref());
    let required =
        affinity.and_then(|own| own.required_during_scheduling_ignored_during_execution.as_ref());
    if required.is_some_and(|selector| !selects(selector, node)) {
        return Some("the node does not match the pod's node affinity".into());
    }
    let taint = node.spec.taints.iter().find(|taint| taint.repels(tolerations))?;
    Some(format!("the pod does not tolerate the node's taint {taint}"))
}

pub fn selects(selector: &NodeSelector, node: &Node) -> bool {
    selector.node_selector_terms.iter().any(|term| {
        let labels = term.match_expressions.iter().flatten();
        let fields = term.match_fields.iter().flatten();
        let mut answers = (labels.map(|own| holds(own, node.metadata.labels.get(&own.key))))
            .chain(fields.map(|own| holds(own, Some(&node.metadata.name))))
            .peekable();
        // An empty term selects nothing.
        answers.peek().is_some() && answers.all(|holds| holds)
    })
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    match &*requirement.operator {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        operator => value.zip(values.first()).is_some_and(|(a, b)| compares(a, operator, b)),
    }
}

fn compares(left: &str, operator: &str, right: &str) -> bool {
    match (left.parse::<i64>(), operator, right.parse::<i64>()) {
        (Ok(left), "Gt", Ok(right)) => left > right,
        (Ok(left), "Lt", Ok(right)) => left < right,
        _ => false,
    }
}
