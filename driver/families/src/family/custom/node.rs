//! What sysfs says of a node in `/dev`, and so whose it is.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use polydra_model::host::{entry_names, fact, field, link_name};
use polydra_model::pci::{self, Address};
use polydra_model::{Family, Host};

const MAX_DEPTH: usize = 4;
/// File systems in `/dev` that are large and hold no hardware.
const NO_HARDWARE: &[&str] = &["hugepages", "mqueue", "pts", "shm"];

/// Names a node's hardware by its PCI address, by another bus's name for it, or failing both by the
/// node's own name.
pub fn identity(host: &Host, node: &str) -> String {
    let parent = || link_name(&sysfs_dir(host, node)?.join("device"));
    group_members(host, node).into_iter().next().or_else(parent).unwrap_or_else(|| node.to_owned())
}

/// The name of the family whose hardware a node leads to.
pub fn owner(host: &Host, families: &[Arc<dyn Family>], node: &str) -> Option<&'static str> {
    let dir = sysfs_dir(host, node);
    let parent = dir.as_ref().and_then(|dir| dir.join("device").canonicalize().ok());
    let members = group_members(host, node).into_iter().filter_map(|name| name.parse().ok());
    let addresses =
        members.chain(parent.as_ref().or(dir.as_ref()).and_then(|dir| function_at(dir)));
    let functions: Vec<_> = addresses.filter_map(|address| pci::function(host, address)).collect();
    let owns = |family: &&Arc<dyn Family>| {
        family.ownership().is_some_and(|ownership| {
            functions.iter().any(|function| ownership.owns_function(function))
                || ownership.owns_node(host, node, parent.as_deref())
        })
    };
    families.iter().find(owns).map(|family| family.name())
}

/// Every node's name.
pub fn all(host: &Host) -> Vec<String> {
    names_in(&host.path("/dev"), MAX_DEPTH)
}

fn names_in(dir: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for name in entry_names(dir).into_iter().filter(|name| !NO_HARDWARE.contains(&name.as_str())) {
        match dir.join(&name).symlink_metadata() {
            Ok(entry) if entry.is_dir() && depth > 0 => {
                let inner = names_in(&dir.join(&name), depth - 1);
                names.extend(inner.iter().map(|inner| format!("{name}/{inner}")));
            }
            Ok(entry) if !entry.is_dir() && !entry.is_symlink() => names.push(name),
            _ => {}
        }
    }
    names
}

/// The nearest PCI function at or above a directory.
fn function_at(dir: &Path) -> Option<Address> {
    dir.iter().rev().find_map(|name| name.to_str()?.parse().ok())
}

/// The devices of the IOMMU group, if it is a group's node.
fn group_members(host: &Host, node: &str) -> Vec<String> {
    let members =
        |group| entry_names(&host.path(format!("/sys/kernel/iommu_groups/{group}/devices")));
    node.strip_prefix("vfio/").map(members).unwrap_or_default()
}

/// A node's directory in sysfs. It is found by the node's number, or by its name in a class where
/// sysfs has no index of numbers.
fn sysfs_dir(host: &Host, node: &str) -> Option<PathBuf> {
    let index = host.path("/sys/dev/char");
    if index.is_dir() {
        let number = host.path("/dev").join(node).metadata().ok()?.rdev();
        let entry = format!("{}:{}", libc::major(number), libc::minor(number));
        return index.join(entry).canonicalize().ok();
    }
    let (classes, name) = (host.path("/sys/class"), Path::new(node).file_name()?);
    let is_of_node = |dir: &PathBuf| {
        let uevent = fact(&dir.join("uevent")).unwrap_or_default();
        field(&uevent, "DEVNAME", '=').is_none_or(|stated| stated == node)
    };
    let dir = |class| classes.join(class).join(name).canonicalize().ok();
    entry_names(&classes).into_iter().filter_map(dir).find(is_of_node)
}
