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
    pub fn fault(&self, own: &Matched) -> Option<String> {
        let parts = self.shared_nodes(own).and_then(|_| mounts(self.host, &own.fields));
        let missing = || self.host.missing_in_dev(&own.hardware.nodes);
        parts.err().map(|error| error.to_string()).or_else(missing)
    }

    pub fn edits(&self, own: &Matched) -> Result<Edits, HostError> {
        let shared = self.shared_nodes(own)?;
        let names = own.hardware.nodes.iter().chain(&shared);
        let nodes = names.map(|name| DeviceNode::on_host(self.host, name));
        Ok(Edits {
            nodes: nodes.collect::<Result<_, _>>()?,
            mounts: mounts(self.host, &own.fields)?,
            env: own.fields.env.clone(),
            ..Edits::default()
        })
    }

    /// Also checks that each pattern, of either kind, has a node.
    fn shared_nodes(&self, own: &Matched) -> Result<Vec<String>, HostError> {
        let is_met = |pattern: &glob::Pattern| {
            own.hardware.nodes.iter().any(|name| pattern.matches(&format!("/dev/{name}")))
        };
        if let Some(unmet) = own.fields.nodes.iter().find(|pattern| !is_met(&pattern.0)) {
            return Err(HostError::new(format!("it has no device node that matches {}", unmet.0)));
        }
        let mut nodes = Vec::new();
        for pattern in &own.fields.shared_nodes {
            let matched = hardware::expand(self.host, pattern)?;
            if matched.is_empty() {
                return Err(HostError::new(format!("no device node matches {}", pattern.0)));
            }
            nodes.extend(matched);
        }
        // Each holder would get a device that is on offer to others.
        let taken = |node| Some((node, self.whose(node, own)?));
        let mine = nodes.iter().filter(|node| own.hardware.nodes.contains(node));
        if let Some((node, whose)) = mine.chain(&nodes).find_map(taken) {
            return Err(HostError::new(format!("sharedNodes matches /dev/{node}, which {whose}")));
        }
        Ok(nodes)
    }

    fn whose(&self, node: &String, own: &Matched) -> Option<String> {
        if own.hardware.nodes.contains(node) {
            return Some("is this device's own".into());
        }
        let has_it = |other: &&Matched| {
            other.device.name != own.device.name && other.hardware.all_nodes.contains(node)
        };
        let family = node::owner(self.host, self.built_in, node);
        let custom = || Some(self.custom.iter().find(has_it)?.device.name.clone());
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
