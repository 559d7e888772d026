//! Turns a family's edits into the plan of a container, as a runtime does with the agent's CDI
//! spec.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use polydra_families::Families;
use polydra_families::probe::Probe;
use polydra_model::host::{fact, join_under};
use polydra_model::{ClaimSettings, Device, DeviceNode, Family, Host, NodeSource, physical_name};

use super::container::{Bind, Plan};
use super::device_node::Node;
use super::inspect::{Inspection, Neighbour};

/// Where the container finds the host's copy of a runtime.
const HOST_LIBRARIES: &str = "/run/host";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Each device's own nodes, by the device's name. A device whose nodes cannot be found is missing.
pub type Nodes = BTreeMap<String, Vec<Node>>;

pub fn nodes_of(host: &Host, family: &dyn Family, devices: &[Device]) -> Nodes {
    let of_device = |device: &Device| {
        let edits = family.device_edits(host, device).ok()?;
        Some((device.name.clone(), numbered(host, &edits.nodes).ok()?))
    };
    devices.iter().filter_map(of_device).collect()
}

fn numbered(host: &Host, nodes: &[DeviceNode]) -> Result<Vec<Node>> {
    let with_number = |node: &DeviceNode| {
        let number = match &node.source {
            NodeSource::Number { major, minor } => rustix::fs::makedev(*major, *minor),
            NodeSource::Host { path, .. } => {
                let file = host.path(path).metadata();
                file.with_context(|| format!("cannot read {}", path.display()))?.rdev()
            }
        };
        Ok(Node { path: node.container_path.clone(), number })
    };
    nodes.iter().map(with_number).collect()
}

/// The plan of a container that has the devices of `set`. `names` lists all of the host's devices.
pub fn make(
    host: &Host,
    families: &Families,
    set: &[Device],
    names: &[String],
    nodes: &Nodes,
) -> Result<Plan> {
    let first = set.first().context("there is no device")?;
    let family = families.of_device(&first.name).context("it is of no family")?;
    let (mut all_edits, mut settings) = (Vec::new(), BTreeMap::new());
    for device in set {
        all_edits.push(family.device_edits(host, device)?);
        if let Some(tuning) = family.tuning() {
            settings.extend(tuning.settings_env(device, &ClaimSettings::default())?);
        }
    }
    all_edits.push(family.shared_edits(host, &Vec::from_iter(set))?);

    let guards = families.iter().flat_map(|family| family.info().guard_env);
    let mut env: BTreeMap<_, _> =
        guards.map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
    let (mut given, mut binds, mut hook_calls) = (Vec::<Node>::new(), Vec::new(), Vec::new());
    for mut edits in all_edits {
        // No network interface is moved into the container, since that would take it from the host.
        edits.interfaces.clear();
        hook_calls.extend(edits.hook_calls(&host.path("/")).into_iter().map(|call| call.args));
        for node in numbered(host, &edits.nodes)? {
            given.retain(|earlier| earlier.path != node.path);
            given.push(node);
        }
        binds.extend(edits.mounts.into_iter().map(|mount| Bind {
            source: host.path(mount.host_path),
            destination: mount.container_path,
            writable: mount.writable,
        }));
        env.extend(edits.env);
    }
    env.extend(settings);

    let probe = Probe::plan(host, family.name(), first).map_err(|reason| reason.to_string());
    let host_dirs = probe.as_ref().map_or(&[][..], |probe| &probe.host_dirs);
    let inside = |dir| join_under(Path::new(HOST_LIBRARIES), dir);
    let library_path: Vec<_> = host_dirs.iter().map(|dir| inside(dir)).collect();
    binds.extend(host_dirs.iter().map(|dir| Bind::read_only(host.path(dir), inside(dir))));
    // Every container sees what the kernel says of its drivers.
    let kernel_views = ["/sys", "/proc/driver"].map(|dir| Bind::read_only(host.path(dir), dir));
    binds.extend(kernel_views.into_iter().filter(|view| view.source.is_dir()));

    let boots = fact(&host.path(BOOT_ID)).zip(fact(Path::new(BOOT_ID)));
    let others = names.iter().filter(|name| set.iter().all(|device| device.name != **name));
    let inspection = Inspection {
        neighbours: others.map(|name| neighbour(name, nodes.get(name), set, &given)).collect(),
        nodes: given,
        is_another_kernel: boots.is_some_and(|(of_host, running)| of_host != running),
        probe,
        allocations: Vec::new(),
    };
    Ok(Plan { binds, env, library_path, hook_calls, inspection })
}

/// The nodes of another device that the container must not reach. Some nodes serve several devices,
/// such as a control node, or a GPU's node for all of its partitions, and those are allowed. But
/// only a partition of the same device may have no other node.
fn neighbour(name: &str, nodes: Option<&Vec<Node>>, set: &[Device], given: &[Node]) -> Neighbour {
    let is_sibling = set.iter().any(|device| physical_name(&device.name) == physical_name(name));
    let forbidden = nodes.map(|nodes| {
        let apart: Vec<_> = nodes.iter().filter(|node| !given.contains(node)).cloned().collect();
        if apart.is_empty() && !is_sibling { nodes.clone() } else { apart }
    });
    Neighbour { name: name.into(), forbidden }
}
