//! What the allocation tracker and the migration need to know of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use polydra_families::Families;
use polydra_model::VendorStack;

/// A longer annotation, such as a whole manifest, is not a list of devices.
const MAX_ANNOTATION_BYTES: usize = 1024;
/// On the mirror of a static pod, this holds the UID that the kubelet uses.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// A pod that is bound to this node and has not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodFacts {
    /// The UID that the kubelet and the runtime know. For a static pod it is not the API object's.
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// The short annotations of a pod that asks a device plugin for something. A vendor's
    /// scheduler may name the pod's devices there.
    pub annotations: BTreeMap<String, String>,
    /// The extended resources that it asks a device plugin for, once for each container that does.
    pub resources: Vec<String>,
    /// Whether the scheduler gave it an extended resource through DRA.
    pub has_resource_through_dra: bool,
    /// Whether the kubelet has admitted it, and so has made all its `Allocate` calls.
    pub is_admitted: bool,
    /// The families whose vendor's device plugin or DRA driver runs in this pod.
    pub vendor_families: Vec<&'static str>,
    /// The variables that are set to `true` in such a pod. A vendor's operator turns its plugin's
    /// features on in this way.
    pub vendor_switches: BTreeMap<String, String>,
    /// Whether it is being deleted, or will be once its DaemonSet no longer selects the node.
    pub will_leave: bool,
}

impl PodFacts {
    /// Returns `None` for an object that lacks what every real pod has.
    pub fn of(pod: Pod, families: &Families) -> Option<Self> {
        let (metadata, spec, status) = (pod.metadata, pod.spec?, pod.status.unwrap_or_default());
        let has_resource_through_dra = status.extended_resource_claim_status.is_some();
        let resources = if has_resource_through_dra { vec![] } else { extended_resources(&spec) };
        let uid = kubelet_uid(&metadata)?.to_owned();
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.remove(MIRROR_ANNOTATION);
        annotations.retain(|_, value| !resources.is_empty() && value.len() <= MAX_ANNOTATION_BYTES);
        let mut owners = metadata.owner_references.iter().flatten();
        let vendor_families = vendor_families(&spec, families);
        let of_vendor = spec.containers.iter().filter(|_| !vendor_families.is_empty());
        let variables = of_vendor.flat_map(|container| container.env.iter().flatten());
        let switches = variables.filter(|variable| variable.value.as_deref() == Some("true"));
        Some(Self {
            uid,
            namespace: metadata.namespace?,
            name: metadata.name?,
            annotations,
            resources,
            has_resource_through_dra,
            is_admitted: status.start_time.is_some(),
            vendor_switches: switches.map(|switch| (switch.name.clone(), "true".into())).collect(),
            vendor_families,
            will_leave: metadata.deletion_timestamp.is_some()
                || owners.any(|owner| owner.kind == "DaemonSet"),
        })
    }

    /// Returns how many of its containers ask a device plugin for this resource.
    pub fn requests_for(&self, resource: &str) -> usize {
        self.resources.iter().filter(|requested| *requested == resource).count()
    }

    /// Returns whether the kubelet has yet to ask a device plugin for this pod's devices.
    pub fn is_arriving(&self) -> bool {
        !self.resources.is_empty() && !self.is_admitted
    }
}

/// Returns the UID by which the kubelet and the runtime know a pod.
pub fn kubelet_uid(pod: &ObjectMeta) -> Option<&str> {
    let mirrored = pod.annotations.as_ref().and_then(|all| all.get(MIRROR_ANNOTATION));
    mirrored.or(pod.uid.as_ref()).map(String::as_str)
}

fn extended_resources(spec: &PodSpec) -> Vec<String> {
    let spec = polydra_kubernetes::objects::PodSpec::from(spec);
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let requested = containers.flat_map(|container| container.extended_resources());
    requested.map(|(resource, _)| resource.to_owned()).collect()
}

/// Returns the families whose vendor's device plugin or DRA driver a pod with this spec runs.
///
/// Any tenant can name an image, but a real driver also needs the kubelet's directories. So only a
/// pod with a `hostPath` volume counts.
pub fn vendor_families(spec: &PodSpec, families: &Families) -> Vec<&'static str> {
    let reaches_host = spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some());
    let is_running = |stack: &VendorStack| {
        reaches_host
            && spec.containers.iter().any(|Container { image, command, args, .. }| {
                let command: Vec<_> = command.iter().chain(args).flatten().cloned().collect();
                stack.is_driver(image.as_deref().unwrap_or_default(), &command)
            })
    };
    let running = families.iter().filter(|family| family.vendor_stack().is_some_and(is_running));
    running.map(|family| family.name()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_script_in_a_containers_arguments_decides_whether_the_pod_is_a_vendors_plugin() {
        let families = Families::new(&polydra_families::Flags::default());
        let stacks =
            families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        let stacks: Vec<_> = stacks.filter(|(_, stack)| !stack.other_programs.is_empty()).collect();
        assert!(!stacks.is_empty());
        for (family, stack) in stacks {
            let is_plugin = |scripts: &[&str]| {
                let container = |script| {
                    let (image, shell) = (stack.images[0], ["bash", "-c"]);
                    json!({"name": "a", "image": image, "command": shell, "args": [script]})
                };
                let spec = json!({
                    "containers": Vec::from_iter(scripts.iter().map(container)),
                    "volumes": [{"name": "a", "hostPath": {"path": "/"}}],
                });
                vendor_families(&serde_json::from_value(spec).unwrap(), &families).contains(&family)
            };
            assert!(!is_plugin(&[stack.other_programs[0]]), "{family}");
            assert!(is_plugin(&[stack.other_programs[0], "unknown"]), "{family}");
        }
    }
}
