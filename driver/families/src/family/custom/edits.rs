//! What the holder of a declared device gets, checked so that none of it is another device's.

use std::sync::Arc;

use polydra_model::{DeviceNode, Edits, Family, Host, HostError, Mount};

use super::declaration::{Fields, MountEntry};
use super::hardware::{self, Matched};
use super::node;

/// Everything on a host that may own a node.
pub struct Owners<'a> {
    pub host: &'a Host,
    pub built_in: &'a [Arc<dyn Family>],
    pub custom: &'a [Matched],
}

impl Owners<'_> {
    pub fn fault(&self, matched: &Matched) -> Option<String> {
        let parts = self.shared_nodes(matched).and_then(|_| mounts(self.host, &matched.fields));
        let missing = || self.host.missing_in_dev(&matched.hardware.nodes);
        parts.err().map(|error| error.to_string()).or_else(missing)
    }

    pub fn edits(&self, matched: &Matched) -> Result<Edits, HostError> {
        let shared = self.shared_nodes(matched)?;
        let names = matched.hardware.nodes.iter().chain(&shared);
        let nodes = names.map(|name| DeviceNode::on_host(self.host, name));
        Ok(Edits {
            nodes: nodes.collect::<Result<_, _>>()?,
            mounts: mounts(self.host, &matched.fields)?,
            env: matched.fields.env.clone(),
            ..Edits::default()
        })
    }

    /// Also checks that each pattern, of either kind, has a node.
    fn shared_nodes(&self, matched: &Matched) -> Result<Vec<String>, HostError> {
        let is_met = |pattern: &glob::Pattern| {
            matched.hardware.nodes.iter().any(|name| pattern.matches(&format!("/dev/{name}")))
        };
        if let Some(unmet) = matched.fields.nodes.iter().find(|pattern| !is_met(&pattern.0)) {
            return Err(HostError::new(format!("it has no device node that matches {}", unmet.0)));
        }
        let mut nodes = Vec::new();
        for pattern in &matched.fields.shared_nodes {
            let found = hardware::expand(self.host, pattern)?;
            if found.is_empty() {
                return Err(HostError::new(format!("no device node matches {}", pattern.0)));
            }
            nodes.extend(found);
        }
        // Each holder would get a device that is on offer to others.
        let taken = |node| Some((node, self.owner_of(node, matched)?));
        let its_nodes = nodes.iter().filter(|node| matched.hardware.nodes.contains(node));
        if let Some((node, owner_of)) = its_nodes.chain(&nodes).find_map(taken) {
            return Err(HostError::new(format!(
                "sharedNodes matches /dev/{node}, which {owner_of}"
            )));
        }
        Ok(nodes)
    }

    fn owner_of(&self, node: &String, matched: &Matched) -> Option<String> {
        if matched.hardware.nodes.contains(node) {
            return Some("is this device's own".into());
        }
        let has_node = |other: &&Matched| {
            other.device.name != matched.device.name && other.hardware.all_nodes.contains(node)
        };
        let family = node::owner(self.host, self.built_in, node);
        let custom = || Some(self.custom.iter().find(has_node)?.device.name.clone());
        let owner = family.map(|family| format!("the {family} family")).or_else(custom)?;
        Some(format!("belongs to {owner}"))
    }
}

fn mounts(host: &Host, fields: &Fields) -> Result<Vec<Mount>, HostError> {
    let mount = |MountEntry { host_path, container_path, writable }: &MountEntry| {
        let missing =
            |cause| HostError::new(format!("cannot mount {}: {cause}", host_path.0.display()));
        Ok(Mount {
            container_path: container_path.as_ref().unwrap_or(host_path).0.clone(),
            host_path: host.resolve(&host_path.0).map_err(missing)?,
            writable: *writable,
        })
    };
    fields.mounts.iter().map(mount).collect()
}
