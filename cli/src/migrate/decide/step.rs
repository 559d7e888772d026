//! The steps that a migration can take on a node.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use polydra_api::node_status::MIGRATING_TAINT;
use polydra_kubernetes::objects::{Node, Taint};
use serde_json::{Value, json};

use super::affinity::Exclusion;
use crate::migrate::observed::view::{self, ANNOTATION, HOLD, Record};

/// What to do next on a node. Each `awaited` completes the sentence "waiting for ...".
#[derive(Debug, PartialEq)]
pub enum Step {
    Now(Action),
    /// Acts once the next step has been this same one for as long as `delay`.
    After {
        awaited: String,
        delay: Duration,
        action: Action,
    },
    Wait(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Edit(Edit),
    /// Adds the rule that keeps a DaemonSet off the nodes with a family's takeover label.
    Exclude(Exclusion),
    /// Deletes one of the vendor's pods, so that its DaemonSet starts another.
    Restart {
        namespace: String,
        pod: String,
        uid: String,
    },
    /// Ends the node's migration. The text says how the node is served now.
    Finish(String),
    /// Gives up on the node, for this reason.
    Fail(String),
}

/// One patch of the Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    /// The labels to set, or with `None` to remove.
    pub labels: BTreeMap<String, Option<String>>,
    /// The records to set, or with `None` to remove, by family.
    pub records: BTreeMap<String, Option<Record>>,
    /// Whether to hold the migration taint. Any other edit releases a taint that is held, which
    /// leaves it for the agent to remove.
    pub hold: bool,
}

impl Step {
    pub fn edit(edit: Edit) -> Self {
        Self::Now(Action::Edit(edit))
    }

    /// Taints the node, before a step that stops a device plugin.
    pub fn hold_taint() -> Self {
        Self::edit(Edit { hold: true, ..Edit::default() })
    }

    /// Acts once the scheduler has had time to see the taint, and the kubelet to admit the pods
    /// that were bound before it. Nothing can prove either, so the delay is a heuristic.
    pub fn under_taint(action: Action) -> Self {
        let awaited = "the taint to take effect".into();
        Self::After { awaited, delay: Duration::from_secs(2), action }
    }
}

impl Edit {
    pub fn label(key: &str, value: Option<&str>) -> Self {
        Self { labels: [(key.into(), value.map(Into::into))].into(), ..Self::default() }
    }

    /// The merge patch. It replaces the whole list of taints, so it names the version of the Node
    /// that it was made for, and conflicts with any other.
    pub fn patch(&self, node: &Node) -> Value {
        let annotation = |(family, record): (&String, &Option<Record>)| {
            let text = record.as_ref().map(|record| json!(record).to_string());
            (format!("{ANNOTATION}{family}"), text)
        };
        let annotations: BTreeMap<_, _> = self.records.iter().map(annotation).collect();
        let mut taints = node.spec.taints.clone();
        if self.hold || view::taint_value(node) == Some(HOLD) {
            taints.retain(|taint| !view::is_migration_taint(taint));
            taints.push(Taint {
                key: MIGRATING_TAINT.into(),
                value: if self.hold { HOLD } else { "" }.into(),
                effect: "NoSchedule".into(),
                time_added: None,
            });
        }
        let writable = |Taint { key, value, effect, time_added }| {
            let value = Some(value).filter(|value| !value.is_empty());
            core::Taint { key, value, effect, time_added }
        };
        json!({
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "labels": self.labels,
                "annotations": annotations,
            },
            "spec": {"taints": Vec::from_iter(taints.into_iter().map(writable))},
        })
    }

    pub fn describe(&self) -> String {
        let labels = self.labels.iter().map(|(key, value)| match value {
            Some(value) => format!("set {key}={value}"),
            None => format!("remove {key}"),
        });
        if self.hold {
            format!("taint {MIGRATING_TAINT}")
        } else if !self.labels.is_empty() {
            labels.collect::<Vec<_>>().join(", ")
        } else if !self.records.is_empty() {
            "update the record of what to undo".into()
        } else {
            "leave the taint to the agent".into()
        }
    }
}

impl Action {
    pub fn describe(&self) -> String {
        match self {
            Self::Edit(edit) => edit.describe(),
            Self::Exclude(Exclusion { daemon_set, family }) => {
                let label = view::takeover_label(family);
                format!("keep DaemonSet {daemon_set} off nodes with {label}=true")
            }
            Self::Restart { namespace, pod, .. } => format!("restart pod {namespace}/{pod}"),
            Self::Finish(text) | Self::Fail(text) => text.clone(),
        }
    }
}
