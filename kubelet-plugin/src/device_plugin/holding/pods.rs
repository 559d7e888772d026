//! The pods that are bound to this node and have not ended.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use polydra_families::Families;
use polydra_slices::{Mirror, Outage, mirror_with_outage};

use crate::migration::rivals::driver_of;

/// Longer annotations, such as a whole manifest, are no list of devices.
const MAX_ANNOTATION_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodFacts {
    /// The UID that the kubelet and the runtime know, which for a static pod is not its mirror's.
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    /// The extended resources that it asks a device plugin for, once for each container that does.
    pub resources: Vec<String>,
    pub has_resource_through_dra: bool,
    pub is_admitted: bool,
    /// The families whose vendor's plugin or driver it is.
    pub rival_of: Vec<&'static str>,
    /// Whether it is being deleted, or will be once its DaemonSet does not select the node.
    pub will_leave: bool,
}

impl PodFacts {
    /// Whether the kubelet is yet to ask a device plugin for it.
    pub fn is_arriving(&self) -> bool {
        !self.resources.is_empty() && !self.is_admitted
    }
}

pub fn follow(
    client: Client,
    node: &str,
    families: Families,
) -> (Mirror<PodFacts>, Outage, impl Future<Output = ()> + use<>) {
    let fields = format!("spec.nodeName={node}");
    mirror_with_outage(Api::all(client), &fields, move |pod| facts(pod, &families))
}

fn facts(pod: Pod, families: &Families) -> Option<PodFacts> {
    let (metadata, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
    if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let limits = containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    let resources: Vec<_> = limits
        .flatten()
        .filter(|(name, count)| name.contains('/') && count.0 != "0")
        .filter(|_| status.extended_resource_claim_status.is_none())
        .map(|(name, _)| name.clone())
        .collect();
    let mut annotations = metadata.annotations.unwrap_or_default();
    let uid = annotations.remove("kubernetes.io/config.mirror").or(metadata.uid)?;
    annotations.retain(|_, value| !resources.is_empty() && value.len() <= MAX_ANNOTATION_BYTES);
    let mut owners = metadata.owner_references.iter().flatten();
    Some(PodFacts {
        uid,
        namespace: metadata.namespace?,
        name: metadata.name?,
        annotations,
        resources,
        has_resource_through_dra: status.extended_resource_claim_status.is_some(),
        is_admitted: status.start_time.is_some(),
        rival_of: driver_of(&spec, families),
        will_leave: metadata.deletion_timestamp.is_some()
            || owners.any(|owner| owner.kind == "DaemonSet"),
    })
}
