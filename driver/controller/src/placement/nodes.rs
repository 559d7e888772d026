//! The nodes: which pods each would take, and how much of its CPU and memory is left.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;
use std::rc::Rc;

use k8s_openapi::api::core::v1::{self as core, PodSpec, Toleration};
use kube::api::ApiResource;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use polydra_kubernetes::WatchCache;
use polydra_kubernetes::objects::{HostRequests, Node, Pod, Taint};
use polydra_kubernetes::selector::{Match, NodeLabels};
use polydra_kubernetes::watch::{Watched, cache_by_name};

/// The label by which a pod's affinity can list nodes.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// What the scheduler's filters ask of a node.
#[derive(PartialEq)]
pub struct NodeFacts {
    pub labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    is_cordoned: bool,
    pub allocatable: HostRequests,
}

/// A cache of the nodes, and the endless future that feeds it.
pub fn watch(client: Client) -> (WatchCache<NodeFacts>, impl Future<Output = ()>) {
    let api = Api::all_with(client, &ApiResource::erase::<core::Node>(&()));
    cache_by_name(api, Config::default(), |node: Watched<Node>| Some(node.into_inner().into()))
}

impl From<Node> for NodeFacts {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let amount = |name: &str| status.allocatable.get(name).copied().unwrap_or_default();
        Self {
            labels: metadata.labels,
            taints: spec.taints,
            is_cordoned: spec.unschedulable,
            allocatable: HostRequests { cpu: amount("cpu"), memory: amount("memory") },
        }
    }
}

impl NodeFacts {
    /// Why the scheduler would keep a pod off this node, even with the `added` tolerations.
    pub fn refusal(&self, name: &str, pod: &PodSpec, added: &[Toleration]) -> Option<Closed<'_>> {
        let existing = pod.tolerations.as_deref().unwrap_or_default();
        if (NodeLabels { name, labels: &self.labels }).matches_pod(pod) == Match::No {
            return Some(Closed::NotSelected);
        }
        let taint = self.taints.iter().find(|taint| taint.repels(existing) && taint.repels(added));
        self.is_cordoned.then_some(Closed::Cordoned).or(taint.map(Closed::Tainted))
    }
}

/// Why a node takes no pod of some shape. Each message continues the words "its nodes".
#[derive(Debug, thiserror::Error)]
pub enum Closed<'a> {
    #[error("do not match the pod's node selector or affinity")]
    NotSelected,
    #[error("are cordoned")]
    Cordoned,
    #[error("have the taint {0}, which neither the pod nor the class tolerates")]
    Tainted(&'a Taint),
    #[error("have less CPU or memory than the pod requests")]
    TooSmall,
}

/// What the pods on each node request in all.
#[derive(Default)]
pub struct Usage {
    by_node: HashMap<Rc<str>, HostRequests>,
    /// By a hash of the pod's UID, because this has an entry for nearly every pod of the cluster.
    by_pod: HashMap<u64, (Rc<str>, HostRequests)>,
}

impl Usage {
    pub fn on(&self, node: &str) -> HostRequests {
        self.by_node.get(node).copied().unwrap_or_default()
    }

    /// Takes a pod's latest state. Returns whether that changed any node's sum.
    pub fn update(&mut self, pod: &Pod, is_deleted: bool) -> bool {
        let key = self.by_pod.hasher().hash_one(&pod.metadata.uid);
        let counts = pod.is_bound() && !pod.has_ended() && !is_deleted;
        let new = if counts { pod.spec.host_requests() } else { HostRequests::default() };
        let old = self.by_pod.get(&key).map(|(_, old)| *old).unwrap_or_default();
        if new == old {
            return false;
        }
        let name = pod.spec.node_name.as_str();
        let (node, sum) =
            self.by_node.remove_entry(name).unwrap_or_else(|| (name.into(), Default::default()));
        let (cpu, memory) = (sum.cpu - old.cpu + new.cpu, sum.memory - old.memory + new.memory);
        let sum = HostRequests { cpu, memory };
        if sum != HostRequests::default() {
            self.by_node.insert(node.clone(), sum);
        }
        match new == HostRequests::default() {
            true => self.by_pod.remove(&key),
            false => self.by_pod.insert(key, (node, new)),
        };
        true
    }
}
