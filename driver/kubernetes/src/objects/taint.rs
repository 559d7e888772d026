//! Taints of nodes and devices, and the DeviceTaintRules that add more.

use std::fmt;

use k8s_openapi::api::core::v1::Toleration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::class::DeviceSelector;
use super::metadata::Metadata;
use crate::selector::compare_numbers;
use crate::slim;

slim! {
    /// A taint of a node or of a device. It displays as `kubectl taint` spells it.
    #[derive(PartialEq)]
    struct Taint {
        /// Such as `polydra.dev/unhealthy`.
        key: String,
        /// May be empty.
        value: String,
        /// `NoSchedule`, `NoExecute`, `PreferNoSchedule` for a node, or `None` for a device.
        effect: String,
        /// When a `NoExecute` taint was added. Whoever rewrites a node's taints must keep it.
        time_added: Option<Time>,
    }

    /// Taints devices on an admin's behalf.
    struct DeviceTaintRule {
        /// The rule's metadata.
        metadata: Metadata,
        /// Which devices get which taint.
        spec: TaintRuleSpec,
    }

    /// A DeviceTaintRule's `spec`.
    struct TaintRuleSpec {
        /// What `None` selects depends on the release: see
        /// [`Fault::TaintsAllWithoutSelector`](crate::Fault::TaintsAllWithoutSelector).
        device_selector: Option<TaintRuleSelector>,
        /// The taint that each selected device gets.
        taint: Taint,
    }

    /// Selects the devices that match every field that is set.
    struct TaintRuleSelector {
        /// The name of the device's driver.
        driver: Option<String>,
        /// The name of the device's pool.
        pool: Option<String>,
        /// The name of the device.
        device: Option<String>,
        /// A DeviceClass that must select the device.
        device_class_name: Option<String>,
        /// Expressions that must hold for the device.
        selectors: Vec<DeviceSelector>,
    }
}

impl Taint {
    /// Whether it keeps away a pod or a request that has these tolerations.
    pub fn repels(&self, tolerations: &[Toleration]) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
            && !tolerations.iter().any(|toleration| self.is_tolerated_by(toleration))
    }

    fn is_tolerated_by(&self, toleration: &Toleration) -> bool {
        let is_any_or = |field: &Option<String>, wanted: &str| {
            field.as_deref().is_none_or(|text| text.is_empty() || text == wanted)
        };
        let value = toleration.value.as_deref().unwrap_or_default();
        is_any_or(&toleration.key, &self.key)
            && is_any_or(&toleration.effect, &self.effect)
            && match toleration.operator.as_deref().unwrap_or_default() {
                "Exists" => true,
                "" | "Equal" => value == self.value,
                "Gt" => compare_numbers(&self.value, value).is_some_and(|order| order.is_gt()),
                "Lt" => compare_numbers(&self.value, value).is_some_and(|order| order.is_lt()),
                _ => false,
            }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_toleration_must_match_the_key_the_effect_and_the_value() {
        let taint = json!({"key": "k", "value": "5", "effect": "NoSchedule"});
        let taint: Taint = serde_json::from_value(taint).unwrap();
        for (toleration, is_tolerated) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "k", "value": "5"}), true),
            (json!({"key": "k", "operator": "Gt", "value": "4"}), true),
            (json!({"key": "k", "operator": "Lt", "value": "4"}), false),
            (json!({"key": "k", "operator": "Equal", "value": "6"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            let tolerations = [serde_json::from_value(toleration.clone()).unwrap()];
            assert_eq!(taint.repels(&tolerations), !is_tolerated, "{toleration}");
        }
        assert!(!Taint { effect: "None".into(), ..taint }.repels(&[]));
    }
}
