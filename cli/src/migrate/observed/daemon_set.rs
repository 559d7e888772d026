//! A vendor's DaemonSet: which nodes it selects, and how far its rollout has come.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, NodeSelectorTerm, PodSpec};
use kube::api::ObjectMeta;
use polydra_kubernetes::selector::{Match, NodeLabels};
use polydra_kubernetes::slim;
use polydra_model::{Labels, SwitchLabel, VendorStack};

/// DaemonSets by their [key](DaemonSet::key).
pub type DaemonSets = BTreeMap<String, DaemonSet>;

slim! {
    /// It has the whole metadata, because `managedFields` tells which tool owns the affinity.
    struct DaemonSet { metadata: ObjectMeta, spec: Spec, status: Rollout }
    struct Spec { template: Template, update_strategy: UpdateStrategy }
    struct Template { spec: PodSpec }
    struct UpdateStrategy { r#type: String }
    struct Rollout {
        observed_generation: Option<i64>,
        desired_number_scheduled: i32,
        updated_number_scheduled: i32,
        number_unavailable: i32,
    }
}

impl DaemonSet {
    /// `NAMESPACE/NAME`, as the agent's status names it.
    pub fn key(&self) -> String {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        [namespace, name].map(|part| part.as_deref().unwrap_or_default()).join("/")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn pod(&self) -> &PodSpec {
        &self.spec.template.spec
    }

    /// Whether it runs the vendor's device plugin or DRA driver.
    pub fn is_driver(&self, stack: &VendorStack) -> bool {
        self.pod().containers.iter().any(|Container { image, command, args, .. }| {
            let command: Vec<_> = command.iter().chain(args).flatten().cloned().collect();
            stack.is_driver(image.as_deref().unwrap_or_default(), &command)
        })
    }

    /// The node label, if it selects on one, that the vendor provides for turning its plugin off.
    pub fn switch(&self, stack: Option<&VendorStack>) -> Option<SwitchLabel> {
        let selector = self.pod().node_selector.as_ref()?;
        let mut switches = stack?.switch_labels.iter().copied();
        switches.find(|switch| selector.get(switch.key).is_some_and(|value| value == switch.on))
    }

    /// Whether it is known to select a node of this name, if that had these labels.
    pub fn selects(&self, name: &str, labels: &Labels) -> bool {
        NodeLabels { name, labels }.matches_pod(self.pod()) == Match::Yes
    }

    /// The terms of its required node affinity, or `None` if it has no such affinity.
    pub fn terms(&self) -> Option<&Vec<NodeSelectorTerm>> {
        let node_affinity = self.pod().affinity.as_ref()?.node_affinity.as_ref()?;
        let required = node_affinity.required_during_scheduling_ignored_during_execution.as_ref();
        required.map(|required| &required.node_selector_terms)
    }

    /// Whether a change to its template replaces its pods.
    pub fn rolls(&self) -> bool {
        self.spec.update_strategy.r#type != "OnDelete"
    }

    /// How far its rollout has come, in words, or `None` if there is none under way.
    pub fn rollout(&self) -> Option<String> {
        let Rollout {
            observed_generation,
            desired_number_scheduled: desired,
            updated_number_scheduled: updated,
            number_unavailable: unavailable,
        } = self.status;
        if observed_generation < self.metadata.generation {
            return Some("not begun".into());
        }
        (self.rolls() && (updated < desired || unavailable > 0))
            .then(|| format!("{updated} of {desired} pods updated, {unavailable} unavailable"))
    }
}
