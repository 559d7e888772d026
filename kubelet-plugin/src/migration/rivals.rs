//! The signs of a vendor's own plugin or DRA driver.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use std::path::Path;

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use polydra_families::Families;
use polydra_model::VendorStack;
use polydra_model::host::entry_names;
use polydra_slices::ApiError;

use super::selects::selects;
use crate::state::node::NodeFacts;
use crate::state::sockets::is_listening;

/// What shows of one family's rival now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signs {
    /// Those that select the node.
    pub daemon_sets: Vec<String>,
    /// Each with whether it will leave by itself.
    pub pods: Vec<(String, bool)>,
    pub sockets: Vec<String>,
    /// Those with slices or prepared claims here.
    pub dra_drivers: BTreeSet<String>,
    /// The resources in the node's status that are not ours, with their allocatable counts.
    pub resources: BTreeMap<String, u64>,
    /// Pods that another plugin has admitted a moment ago, although we serve.
    pub intruders: Vec<String>,
    /// Whether a source cannot be read, so that a rival may be there with none of these signs.
    pub is_partial: bool,
}

impl Signs {
    /// The strongest sign that a rival runs, or is about to. A count in the node's status lags, so
    /// whether that is one is the caller's to say.
    pub fn presence(&self) -> Option<String> {
        let daemon_set = self.daemon_sets.first();
        (daemon_set.map(|name| format!("the DaemonSet {name} selects this node")))
            .or(self.pods.first().map(|(name, _)| format!("the pod {name} is on this node")))
            .or(self.sockets.first().map(|name| format!("a plugin listens on {name}")))
            .or(self
                .dra_drivers
                .first()
                .map(|name| format!("the DRA driver {name} has slices or claims here")))
            .or(self
                .intruders
                .first()
                .map(|name| format!("another plugin has admitted the pod {name}")))
    }

    /// A resource that another plugin has registered, if we have held the name for long enough.
    pub fn registration(&self) -> Option<String> {
        let (name, _) = self.resources.iter().find(|(_, count)| **count > 0)?;
        Some(format!("another plugin has registered {name}"))
    }
}

/// The families whose vendor's plugin or DRA driver this pod runs. Any tenant can name an image,
/// but a driver also needs the kubelet's directories.
pub fn driver_of(spec: &PodSpec, families: &Families) -> Vec<&'static str> {
    let reaches_host = spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some());
    let runs = |stack: &VendorStack| {
        reaches_host
            && spec.containers.iter().any(|Container { image, command, args, .. }| {
                let command: Vec<_> = command.iter().chain(args).flatten().cloned().collect();
                stack.is_driver(image.as_deref().unwrap_or_default(), &command)
            })
    };
    let rivalled = families.iter().filter(|family| family.vendor_stack().is_some_and(runs));
    rivalled.map(|family| family.name()).collect()
}

pub struct Selecting {
    pub family: &'static str,
    pub name: String,
    /// Pod Security refuses a tenant's pods, but not their DaemonSet.
    pub has_pods: bool,
}

/// The vendors' DaemonSets that select the node. They are listed and never
/// watched, since the status of each changes with every node of the cluster.
pub async fn daemon_sets(
    client: &Client,
    node: &NodeFacts,
    families: &Families,
) -> Result<Vec<Selecting>, ApiError> {
    let all =
        Api::<DaemonSet>::all(client.clone()).list(&ListParams::default().match_any()).await?;
    let mut found = Vec::new();
    for daemon_set in all {
        let name =
            format!("{}/{}", daemon_set.namespace().unwrap_or_default(), daemon_set.name_any());
        let has_pods = daemon_set.status.is_some_and(|status| status.current_number_scheduled > 0);
        let spec = daemon_set.spec.template.spec;
        if let Some(spec) = spec.filter(|spec| selects(spec, &node.owner.name, &node.labels)) {
            found.extend(driver_of(&spec, families).into_iter().map(|family| Selecting {
                family,
                name: name.clone(),
                has_pods,
            }));
        }
    }
    Ok(found)
}

/// The vendors' sockets that something listens on, each with what tells it from its successor.
pub fn live_sockets(dir: &Path, families: &Families) -> BTreeMap<String, (i64, i64)> {
    let is_a_vendors = |name: &String| {
        families
            .iter()
            .filter_map(|family| family.vendor_stack())
            .any(|stack| stack.has_socket(name))
    };
    let if_live = |name: String| {
        let path = dir.join(&name);
        let file = path.metadata().ok().filter(|_| is_listening(&path) == Some(true))?;
        Some((name, (file.ctime(), file.ctime_nsec())))
    };
    entry_names(dir).into_iter().filter(is_a_vendors).filter_map(if_live).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_script_in_a_containers_arguments_decides_whether_it_is_a_rival() {
        let families = Families::new(&polydra_families::Flags::default());
        let stacks =
            families.iter().filter_map(|family| Some((family.name(), family.vendor_stack()?)));
        let stacks: Vec<_> = stacks.filter(|(_, stack)| !stack.other_programs.is_empty()).collect();
        assert!(!stacks.is_empty());
        for (family, stack) in stacks {
            let is_rival = |scripts: &[&str]| {
                let container = |script| json!({"name": "a", "image": stack.images[0], "command": ["bash", "-c"], "args": [script]});
                let containers = Vec::from_iter(scripts.iter().map(container));
                let spec = json!({"containers": containers, "volumes": [{"name": "a", "hostPath": {"path": "/"}}]});
                driver_of(&serde_json::from_value(spec).unwrap(), &families).contains(&family)
            };
            assert!(!is_rival(&[stack.other_programs[0]]), "{family}");
            assert!(is_rival(&[stack.other_programs[0], "unknown"]), "{family}");
        }
    }
}
