//! Finds what a declaration matches.

use std::collections::BTreeMap;
use std::path::Path;

use polydra_model::host::{entry_names, fact, field};
use polydra_model::pci::{self, Function};
use polydra_model::{Device, Host, HostError, vfio};

use super::declaration::{Fields, NodePattern, PciId};
use super::node;
use crate::common::glob;

/// How far below a PCI function its nodes' directories lie.
const MAX_DEPTH: usize = 4;

pub struct Hardware {
    /// A PCI address, another bus's name for it, or failing both its node.
    pub identity: String,
    pub function: Option<Function>,
    /// Names in `/dev`.
    pub nodes: Vec<String>,
    /// The same names, and also the nodes that its declaration leaves out but that reach it too.
    pub all_nodes: Vec<String>,
}

pub fn find(host: &Host, declared: &Fields) -> Vec<Hardware> {
    if let Some(pattern) = &declared.r#match.node {
        return by_node(host, pattern);
    }
    let wanted = &declared.r#match;
    let matches = |function: &Function| {
        wanted.pci_id.is_none_or(|PciId(vendor, device)| {
            (function.vendor_id, function.device_id) == (Some(vendor), Some(device))
        }) && (wanted.driver.is_none() || wanted.driver == function.driver)
    };
    let hardware = |function: Function| {
        let all_nodes = nodes_of(&function);
        let mut nodes = all_nodes.clone();
        nodes.retain(|name| {
            declared.nodes.iter().any(|pattern| pattern.0.matches(&format!("/dev/{name}")))
        });
        Hardware {
            identity: function.address.to_string(),
            function: Some(function),
            nodes,
            all_nodes,
        }
    };
    pci::functions(host).into_iter().filter(matches).map(hardware).collect()
}

/// The names in `/dev` that match, each by its own name and not a link's.
pub fn expand(host: &Host, pattern: &NodePattern) -> Result<Vec<String>, HostError> {
    let name =
        |path| Some(host.resolve(path).ok()?.strip_prefix("/dev").ok()?.to_str()?.to_owned());
    Ok(glob::expand(host, Path::new(pattern.0.as_str()))?.into_iter().filter_map(name).collect())
}

/// The hardware behind the nodes that match. All the nodes of one piece of hardware make one
/// device. A pattern that fails matches nothing here, and discovery reports it.
fn by_node(host: &Host, pattern: &NodePattern) -> Vec<Hardware> {
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for node in expand(host, pattern).unwrap_or_default() {
        owners.entry(node::identity(host, &node)).or_default().push(node);
    }
    let hardware = |(identity, nodes): (String, Vec<_>)| {
        let function = identity.parse().ok().and_then(|address| pci::function(host, address));
        let all_nodes = function.iter().flat_map(nodes_of).chain(nodes.clone()).collect();
        Hardware { identity, function, nodes, all_nodes }
    };
    owners.into_iter().map(hardware).collect()
}

fn nodes_of(function: &Function) -> Vec<String> {
    let mut nodes = nodes_below(&function.dir, MAX_DEPTH);
    nodes.extend(vfio::node_name(function).filter(|_| function.is_bound_to(&["vfio-pci"])));
    nodes
}

fn nodes_below(dir: &Path, depth: usize) -> Vec<String> {
    let uevent = fact(&dir.join("uevent")).unwrap_or_default();
    let mut nodes = Vec::from_iter(field(&uevent, "DEVNAME", '=').map(str::to_owned));
    // A bridge has other functions below it, whose nodes are their own.
    let is_own_dir = |name: &String| {
        name.parse::<pci::Address>().is_err()
            && dir.join(name).symlink_metadata().is_ok_and(|entry| entry.is_dir())
    };
    if let Some(depth) = depth.checked_sub(1) {
        nodes.extend(
            entry_names(dir)
                .into_iter()
                .filter(is_own_dir)
                .flat_map(|name| nodes_below(&dir.join(name), depth)),
        );
    }
    nodes
}

/// A piece of hardware, with the declaration that matches it and the device that they make.
pub struct Matched {
    pub device: Device,
    pub hardware: Hardware,
    pub fields: Fields,
}
