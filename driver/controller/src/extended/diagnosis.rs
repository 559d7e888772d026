//! Finds out why nodes that have enough free devices do not serve an extended resource.

use std::collections::BTreeMap;
use std::time::Duration;

use polydra_api::classes::unserved::Unserved;
use polydra_api::node_status::NodeStatus;
use polydra_kubernetes::{WatchCache, serving_classes};
use tokio::time::timeout;

use super::plan::intended_resource;
use crate::cluster::Cluster;
use crate::device_class::StoredClass;

const READ_DEADLINE: Duration = Duration::from_secs(10);
/// Bounds the reads of AcceleratorNodes. If more nodes than this seem able to take a pod, it waits
/// for something else.
const MAX_NODES_READ: usize = 3;

/// How many of one extended resource a pod asks for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    pub resource: String,
    pub count: u64,
}

/// Why one demand is not met.
#[derive(Default)]
pub struct Diagnosis {
    /// The message of the event for each cause.
    pub messages: BTreeMap<Unserved, String>,
    /// The first few nodes that seem to serve the demand, whose status has been read in case it
    /// says otherwise. Empty if a read failed, so that the next round reads them again.
    nodes_read: Vec<String>,
}

/// It reads no node's status again while the nodes to read are those of the `previous` diagnosis.
pub async fn diagnose(
    cluster: &Cluster,
    classes: &WatchCache<StoredClass>,
    Demand { resource, count }: &Demand,
    previous: &Diagnosis,
) -> Diagnosis {
    let free_devices = cluster.fleet.borrow().free_devices(resource);
    let in_cluster = classes.borrow().as_ref().and_then(|classes| cause_in(classes, resource));
    let (mut nodes_by_cause, mut to_read) = (BTreeMap::<Unserved, Vec<&str>>::new(), Vec::new());
    for free in free_devices.iter().filter(|free| free.count >= *count) {
        match in_cluster.clone().or((!free.is_offered).then_some(Unserved::Kubelet)) {
            Some(cause) => nodes_by_cause.entry(cause).or_default().push(&free.node),
            None if to_read.len() < MAX_NODES_READ => to_read.push(free.node.clone()),
            None => {}
        }
    }
    let mut has_read_all = true;
    for node in to_read.iter().filter(|_| to_read != previous.nodes_read) {
        match timeout(READ_DEADLINE, cluster.node_status(node)).await {
            Ok(Ok(status)) if is_changing_mode(&status, resource) => {
                nodes_by_cause.entry(Unserved::ChangingMode).or_default().push(node);
            }
            Ok(Ok(_)) => {}
            Ok(Err(_)) | Err(_) => has_read_all = false,
        }
    }
    let with_message = |(cause, nodes): (Unserved, Vec<&str>)| {
        let message = cause.message(resource, &nodes);
        (cause, message)
    };
    let messages = nodes_by_cause.into_iter().map(with_message).collect();
    Diagnosis { messages, nodes_read: if has_read_all { to_read } else { Vec::new() } }
}

/// What in the DeviceClasses keeps every DRA node from serving the resource, if anything.
fn cause_in(classes: &BTreeMap<String, StoredClass>, resource: &str) -> Option<Unserved> {
    let extended = Vec::from_iter(classes.values().filter_map(StoredClass::as_extended));
    let serving = serving_classes(&extended).remove(resource);
    let serving = serving.map(|class| (class.name.as_str(), class.selects_our_devices));
    let has_our_class = classes.values().any(|class| intended_resource(class) == Some(resource));
    Unserved::in_cluster(serving, has_our_class)
}

/// Once the class and the kubelet's gate are in order, a node leaves a resource unserved only while
/// its kubelet still lists that resource for a device plugin that has stopped.
fn is_changing_mode(node: &NodeStatus, resource: &str) -> bool {
    node.migrating
        || node.families.iter().any(|family| family.unserved_resources.contains_key(resource))
}
