//! Nodes that have the devices for a pod's extended resource, but do not serve that resource.

use std::collections::BTreeMap;

use kube::ResourceExt;
use polydra_api::classes::unserved::{RESOURCE_ANNOTATION, Unserved};
use polydra_api::node_status::{MIGRATING_TAINT, Mode};
use polydra_model::DRIVER;

use super::extended::{Resource, extended_class};
use super::fleet::{Fleet, Host};
use super::objects::DeviceClass;

/// One message for each cause, with its cure. `bars` are those of the pod's placement.
pub fn messages(
    fleet: &Fleet,
    classes: &[DeviceClass],
    resource: &Resource,
    bars: &[Option<String>],
) -> Vec<String> {
    let in_cluster = in_cluster(classes, resource);
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (host, bar) in fleet.hosts.iter().zip(bars) {
        // A change of mode taints the node for a while.
        if bar.as_ref().is_none_or(|why| why.contains(MIGRATING_TAINT))
            && let Some(cause) = on_node(fleet, host, resource, in_cluster.as_ref())
        {
            nodes.entry(cause).or_default().push(host.name.as_str());
        }
    }
    nodes.iter().map(|(cause, nodes)| cause.message(&resource.name, nodes)).collect()
}

fn in_cluster(classes: &[DeviceClass], resource: &Resource) -> Option<Unserved> {
    let serving = classes.iter().find(|class| class.metadata.name == resource.class);
    let selects_ours =
        serving.and_then(extended_class).is_none_or(|class| class.selects_our_devices);
    let has_own_class = classes
        .iter()
        .any(|class| class.annotations().get(RESOURCE_ANNOTATION) == Some(&resource.name));
    match Unserved::in_cluster(
        resource.class.as_deref().map(|name| (name, selects_ours)),
        has_own_class,
    ) {
        // The controller writes the name, so only the controller can blame the gate alone.
        Some(Unserved::GateOff) => Some(Unserved::Unnamed),
        cause => cause,
    }
}

fn on_node(
    fleet: &Fleet,
    host: &Host,
    resource: &Resource,
    in_cluster: Option<&Unserved>,
) -> Option<Unserved> {
    let published = Vec::from_iter(fleet.on(host).filter(|device| {
        &*device.driver == DRIVER
            && device.absence.is_none()
            && device.spec.attributes.text("resourceName") == resource.name
    }));
    let agent = &host.agent;
    let installed = agent.servable.get(&resource.name).copied().unwrap_or_default();
    if published.len().max(installed) < resource.count {
        return None;
    }
    if agent.mode == Mode::DevicePlugin.as_str() {
        return agent.is_migrating.then_some(Unserved::ChangingMode);
    }
    let is_kept_back = !published.is_empty()
        && published.iter().all(|device| device.spec.attributes.is_kept_from_old_manifests());
    let is_changing = agent.is_migrating || fleet.has_plugin(host, &resource.name);
    (in_cluster.cloned())
        .or(is_kept_back.then_some(Unserved::Kubelet))
        .or(is_changing.then_some(Unserved::ChangingMode))
}
