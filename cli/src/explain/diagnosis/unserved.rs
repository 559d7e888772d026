//! Nodes that have the devices for a pod's extended resource, but do not serve that resource.

use std::collections::BTreeMap;

use polydra_api::classes::unserved::{RESOURCE_ANNOTATION, Unserved};
use polydra_api::node_status::{MIGRATING_TAINT, Mode};
use polydra_kubernetes::ExtendedClass;
use polydra_kubernetes::objects::DeviceClass;
use polydra_model::DRIVER;

use super::extended::ExtendedResource;
use crate::explain::allocator::Exclusion;
use crate::explain::inventory::{Inventory, NodeState};

/// One message for each cause, with its cure. `placement` says for each node why the pod may not
/// use it.
pub fn messages(
    inventory: &Inventory,
    classes: &[DeviceClass],
    resource: &ExtendedResource,
    placement: &[Option<Exclusion>],
) -> Vec<String> {
    let in_cluster = cause_in_cluster(classes, resource);
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, exclusion) in inventory.nodes.iter().zip(placement) {
        let could_use = match exclusion {
            None => true,
            // A change of mode taints the node only for a while.
            Some(Exclusion::Taint(taint)) => taint.key == MIGRATING_TAINT,
            Some(_) => false,
        };
        if could_use && let Some(cause) = cause_on_node(inventory, node, resource, &in_cluster) {
            nodes.entry(cause).or_default().push(node.name());
        }
    }
    nodes.iter().map(|(cause, nodes)| cause.message(&resource.name, nodes)).collect()
}

/// The cause that the DeviceClasses show, which holds on every node in DRA mode.
fn cause_in_cluster(classes: &[DeviceClass], resource: &ExtendedResource) -> Option<Unserved> {
    let serving =
        classes.iter().find(|class| Some(&class.metadata.name) == resource.class.as_ref());
    let selects_ours =
        serving.and_then(ExtendedClass::of).is_none_or(|class| class.selects_our_devices);
    let has_our_class = (classes.iter())
        .any(|class| class.metadata.annotations.get(RESOURCE_ANNOTATION) == Some(&resource.name));
    let serving = resource.class.as_deref().map(|name| (name, selects_ours));
    match Unserved::in_cluster(serving, has_our_class) {
        // A class also lacks its name while the controller is down. Only the controller can rule
        // that out, and blame the gate alone.
        Some(Unserved::GateOff) => Some(Unserved::Unnamed),
        cause => cause,
    }
}

/// Returns `None` if the node serves the resource, or has too few devices for the pod anyway.
fn cause_on_node(
    inventory: &Inventory,
    node: &NodeState,
    resource: &ExtendedResource,
    in_cluster: &Option<Unserved>,
) -> Option<Unserved> {
    let published = Vec::from_iter(inventory.devices_on(node).filter(|device| {
        &*device.driver == DRIVER
            && device.absence.is_none()
            && device.spec.attributes.text("resourceName") == resource.name
    }));
    let agent = &node.agent;
    let installed = agent.servable.get(&resource.name).copied().unwrap_or_default();
    if published.len().max(installed) < resource.count {
        return None;
    }
    if agent.mode == Some(Mode::DevicePlugin) {
        return agent.is_migrating.then_some(Unserved::ChangingMode);
    }
    let is_kept_back = !published.is_empty()
        && published.iter().all(|device| device.spec.attributes.is_kept_from_old_manifests());
    let is_changing = agent.is_migrating || inventory.has_plugin(node, &resource.name);
    (in_cluster.clone())
        .or(is_kept_back.then_some(Unserved::Kubelet))
        .or(is_changing.then_some(Unserved::ChangingMode))
}
