//! One node as the cluster shows it. Every decision is a function of this and of the goal.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::{FamilyStatus, MIGRATING_TAINT, TAKEOVER_LABEL};
use polydra_kubernetes::Release;
use polydra_kubernetes::objects::{Node, Pod, Taint};
use polydra_model::{Labels, Quantity};
use serde::{Deserialize, Serialize};

use super::daemon_set::DaemonSets;
use super::status::{Status, Unusable};
use crate::migrate::goal::Goal;

/// The value with which this command holds the migration taint. The agent removes that taint only
/// once it has no value.
pub const HOLD: &str = "migrate";
/// The prefix of an annotation, which a family's name follows. On a Node it holds a [`Record`]. On
/// a DaemonSet it says that we added the affinity against that family's takeover label.
pub const ANNOTATION: &str = "polydra.dev/migrate.";

pub struct View {
    pub node: Node,
    pub status: Status,
    /// The node's pods that have not ended.
    pub pods: Vec<Pod>,
    /// The vendors' DaemonSets, whether or not they select this node.
    pub daemon_sets: DaemonSets,
}

/// What a hand-back must undo. It stays on the node until the vendor's plugin serves again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The DaemonSets that were taken off the node.
    pub daemon_sets: BTreeSet<String>,
    /// The node labels, with their values, that let those DaemonSets on the node.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// How many IDs the vendor's plugin listed for each device, by resource, if it had replicas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replicas: BTreeMap<String, u64>,
    /// The UIDs of the vendor's pods that registered with the kubelet while our agent served.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub fenced_pods: BTreeSet<String>,
}

/// Why a node's agent cannot be counted on to act, for now.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error(transparent)]
    Status(Unusable),
    #[error("it is not Ready")]
    NotReady,
    #[error("someone holds the taint {MIGRATING_TAINT} with the value {0}; clear it")]
    TaintHeldByAnother(String),
}

pub fn takeover_label(family: &str) -> String {
    format!("{TAKEOVER_LABEL}{family}")
}

pub fn is_taken_over(node: &Node, family: &str) -> bool {
    node.metadata.labels.get(&takeover_label(family)).is_some_and(|value| value != "false")
}

pub fn is_migration_taint(taint: &Taint) -> bool {
    taint.key == MIGRATING_TAINT && taint.effect == "NoSchedule"
}

/// The value of the migration taint, if the node has that taint.
pub fn taint_value(node: &Node) -> Option<&str> {
    let taint = node.spec.taints.iter().find(|taint| is_migration_taint(taint))?;
    Some(&taint.value)
}

impl View {
    pub fn name(&self) -> &str {
        &self.node.metadata.name
    }

    pub fn labels(&self) -> &Labels {
        &self.node.metadata.labels
    }

    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.labels().get(key).is_some_and(|found| found == value)
    }

    /// The node's families that the goal covers.
    pub fn families<'a>(&'a self, goal: &'a Goal) -> impl Iterator<Item = &'a FamilyStatus> {
        self.status.families.iter().filter(|family| goal.covers(&family.name))
    }

    /// The record of the family's takeover. One that cannot be read counts as empty.
    pub fn record(&self, family: &str) -> Option<Record> {
        let text = self.node.metadata.annotations.get(&format!("{ANNOTATION}{family}"))?;
        Some(serde_json::from_str(text).unwrap_or_default())
    }

    /// Whether this command, in this run or an earlier one, holds the migration taint.
    pub fn is_held(&self) -> bool {
        taint_value(&self.node) == Some(HOLD)
    }

    /// Whether the agent has acted on the node's labels, and has removed the taint.
    pub fn is_settled(&self) -> bool {
        !self.status.migrating && taint_value(&self.node).is_none()
    }

    /// Whether the kubelet prepares the claim that the scheduler makes for an extended resource.
    /// The first release of the agent does not say, and then only a kubelet that has the feature
    /// gate on by default is trusted.
    pub fn prepares_extended_resources(&self) -> bool {
        let kubelet = Release::parse(&self.node.status.node_info.kubelet_version);
        let is_on_by_default = kubelet >= Some(Release::new(36, 0));
        self.status.kubelet_prepares_extended_resources.unwrap_or(is_on_by_default)
    }

    pub fn check_available(&self) -> Result<(), Unavailable> {
        if let Some(unusable) = &self.status.unusable {
            return Err(Unavailable::Status(unusable.clone()));
        }
        if self.node.is_down() {
            return Err(Unavailable::NotReady);
        }
        match taint_value(&self.node) {
            None | Some("" | HOLD) => Ok(()),
            Some(value) => Err(Unavailable::TaintHeldByAnother(value.into())),
        }
    }

    /// The resources of which the scheduler counts at least one on this node.
    pub fn allocatable(&self) -> impl Iterator<Item = &str> {
        let resources = self.node.status.allocatable.iter();
        resources.filter(|(_, count)| **count > Quantity::ZERO).map(|(name, _)| name.as_str())
    }

    /// The node's pods of the DaemonSet with this key.
    pub fn pods_of<'a>(&'a self, daemon_set: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |Pod { metadata, .. }| {
            metadata.owner_references.iter().any(|owner| {
                owner.kind == "DaemonSet"
                    && format!("{}/{}", metadata.namespace, owner.name) == daemon_set
            })
        })
    }
}
