//! One node as the cluster shows it. Every decision is a function of this and the goal.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use kube::ResourceExt;
use polydra_api::node_status::{FamilyStatus, MIGRATING_TAINT, TAKEOVER_LABEL};
use polydra_model::Labels;
use polydra_slices::Release;
use serde::{Deserialize, Serialize};

use super::args::Goal;
use super::status::Status;

/// The value that keeps the agent from removing the taint.
pub const HOLD: &str = "migrate";
/// Followed by a family's name. On a node it holds a [`Record`]; on a DaemonSet it says that the
/// affinity against that family's takeover label is ours.
pub const ANNOTATION: &str = "polydra.dev/migrate.";

/// By `namespace/name`.
pub type DaemonSets = BTreeMap<String, DaemonSet>;

pub struct View {
    pub node: Node,
    pub status: Status,
    /// Those that have not ended.
    pub pods: Vec<Pod>,
    /// The vendors', whether or not they select this node.
    pub daemon_sets: DaemonSets,
}

/// What a hand-back must undo. It stays on the node until the vendor serves again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub daemon_sets: BTreeSet<String>,
    /// The values that let those on the node.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// How many IDs the vendor's plugin listed for each device, by resource, if it had replicas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replicas: BTreeMap<String, u64>,
    /// UIDs of the vendor's pods that registered while we served.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub fenced_pods: BTreeSet<String>,
}

pub fn takeover_label(family: &str) -> String {
    format!("{TAKEOVER_LABEL}{family}")
}

pub fn is_taken_over(node: &Node, family: &str) -> bool {
    node.labels().get(&takeover_label(family)).is_some_and(|value| value != "false")
}

pub fn record(node: &Node, family: &str) -> Option<Record> {
    let text = node.annotations().get(&format!("{ANNOTATION}{family}"))?;
    Some(serde_json::from_str(text).unwrap_or_default())
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn is_ours(taint: &Taint) -> bool {
    taint.key == MIGRATING_TAINT && taint.effect == "NoSchedule"
}

/// The value of our taint, if the node has it.
pub fn taint(node: &Node) -> Option<&str> {
    let taint = taints(node).iter().find(|taint| is_ours(taint))?;
    Some(taint.value.as_deref().unwrap_or_default())
}

impl View {
    pub fn families<'a>(&'a self, goal: &'a Goal) -> impl Iterator<Item = &'a FamilyStatus> {
        self.status.families.iter().filter(|family| goal.covers(&family.name))
    }

    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.node.labels().get(key).is_some_and(|found| found == value)
    }

    pub fn is_held(&self) -> bool {
        taint(&self.node) == Some(HOLD)
    }

    pub fn is_settled(&self) -> bool {
        !self.status.migrating && taint(&self.node).is_none()
    }

    /// Whether its kubelet prepares the claim that the scheduler makes for an extended resource. An
    /// older agent does not say, and then only a kubelet that has the gate on by default is trusted.
    pub fn prepares_extended_resources(&self) -> bool {
        let info = self.node.status.as_ref().and_then(|status| status.node_info.as_ref());
        let kubelet = info.and_then(|info| Release::parse(&info.kubelet_version));
        self.status
            .kubelet_prepares_extended_resources
            .unwrap_or(kubelet >= Some(Release::new(36, 0)))
    }

    /// Why its agent cannot be counted on to act, for now.
    pub fn unavailable(&self) -> Option<String> {
        let conditions = self.node.status.iter().flat_map(|s| s.conditions.iter().flatten());
        let is_down = conditions.filter(|c| c.type_ == "Ready").any(|c| c.status != "True");
        let foreign = taint(&self.node).filter(|value| !["", HOLD].contains(value));
        let foreign = foreign.map(|value| {
            format!("someone holds the taint {MIGRATING_TAINT} with the value {value}; clear it")
        });
        self.status.unusable.clone().or(is_down.then(|| "it is not Ready".into())).or(foreign)
    }

    /// The extended resources that the scheduler counts at least one of.
    pub fn allocatable(&self) -> impl Iterator<Item = &str> {
        let all = self.node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
        all.filter(|(_, count)| count.0 != "0").map(|(name, _)| name.as_str())
    }

    pub fn pods_of<'a>(&'a self, daemon_set: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| {
            let namespace = pod.namespace().unwrap_or_default();
            pod.owner_references().iter().any(|owner| {
                owner.kind == "DaemonSet" && format!("{namespace}/{}", owner.name) == daemon_set
            })
        })
    }
}
