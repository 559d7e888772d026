//! What to do next on a node.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use polydra_api::node_status::MIGRATING_TAINT;
use serde_json::{Value, json};

use super::args::{Goal, Target};
use super::view::{self, ANNOTATION, HOLD, Record, View};
use super::{hand_back, takeover};

#[derive(Debug, PartialEq)]
pub enum Step {
    Now(Action),
    /// Waits for this, and acts if the step is still the same after that long.
    After(String, Duration, Action),
    Wait(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Edit(Edit),
    /// Makes the family's takeover label keep a DaemonSet off a node.
    Exclude {
        daemon_set: String,
        family: String,
    },
    /// Deletes one of the vendor's pods.
    Restart {
        namespace: String,
        pod: String,
        uid: String,
    },
    Finish(String),
    Fail(String),
}

/// One patch of the node. `None` removes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub labels: BTreeMap<String, Option<String>>,
    /// By family.
    pub records: BTreeMap<String, Option<Record>>,
    /// Taints the node until the next edit, which leaves the taint for the agent to remove.
    pub hold: bool,
}

/// `restarted`: this run has deleted a vendor's pod on the node, which it does not try twice.
pub fn next(goal: &Goal, view: &View, restarted: bool) -> Step {
    if let Some(why) = view.unavailable() {
        return Step::Wait(format!("the node ({why})"));
    }
    match goal.to {
        Target::Vendor => hand_back::next(goal, view, restarted),
        Target::Dra | Target::DevicePlugin => takeover::next(goal, view),
    }
}

impl Edit {
    pub fn label(key: &str, value: Option<&str>) -> Self {
        Self { labels: [(key.into(), value.map(Into::into))].into(), ..Self::default() }
    }

    /// A merge patch replaces all taints, so it applies only to the version that it was made for.
    pub fn patch(&self, node: &Node) -> Value {
        let annotations: BTreeMap<_, _> = (self.records.iter())
            .map(|(family, record)| {
                (format!("{ANNOTATION}{family}"), record.as_ref().map(|r| json!(r).to_string()))
            })
            .collect();
        let mut taints = view::taints(node).to_vec();
        if self.hold || view::taint(node) == Some(HOLD) {
            taints.retain(|taint| !view::is_ours(taint));
            taints.push(Taint {
                key: MIGRATING_TAINT.into(),
                value: self.hold.then(|| HOLD.into()),
                effect: "NoSchedule".into(),
                time_added: None,
            });
        }
        let version = node.resource_version();
        json!({
            "metadata": {"resourceVersion": version, "labels": self.labels, "annotations": annotations},
            "spec": {"taints": taints},
        })
    }

    pub fn describe(&self) -> String {
        let labels = self.labels.iter().map(|(key, value)| match value {
            Some(value) => format!("set {key}={value}"),
            None => format!("remove {key}"),
        });
        match (self.hold, self.labels.is_empty(), self.records.is_empty()) {
            (true, ..) => format!("taint {MIGRATING_TAINT}"),
            (_, false, _) => labels.collect::<Vec<_>>().join(", "),
            (_, _, false) => "update the record of what to undo".into(),
            _ => "leave the taint to the agent".into(),
        }
    }
}

impl Action {
    pub fn describe(&self) -> String {
        match self {
            Self::Edit(edit) => edit.describe(),
            Self::Exclude { daemon_set, family } => {
                let label = view::takeover_label(family);
                format!("keep DaemonSet {daemon_set} off nodes with {label}=true")
            }
            Self::Restart { namespace, pod, .. } => format!("restart pod {namespace}/{pod}"),
            Self::Finish(text) | Self::Fail(text) => text.clone(),
        }
    }
}
