//! Looks up the device nodes by which a container shows which devices it has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_model::{Device, Family, Host};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The paths of device nodes in a container, by device name.
type NodesByDevice = BTreeMap<String, Vec<String>>;

/// The device nodes of one family. They are looked up again for each new pod, because a reload of
/// the kernel driver renumbers them.
#[derive(Default)]
pub struct NodeLookup {
    found: Found,
    /// A lookup that hangs is awaited again and never repeated, so that it costs only one thread.
    running: Option<Running>,
}

#[derive(Default)]
struct Found {
    /// The pods and devices that the lookup was made for.
    cache_key: Vec<String>,
    nodes: NodesByDevice,
}

struct Running {
    deadline: Instant,
    task: JoinHandle<Found>,
}

impl NodeLookup {
    /// Returns the nodes that identify the device, as of the last lookup.
    pub fn nodes_of(&self, device: &str) -> &[String] {
        self.found.nodes.get(device).map_or(&[], Vec::as_slice)
    }

    /// Looks the nodes up, unless that was last done for the same devices and pods.
    pub async fn refresh(
        &mut self,
        host: &Host,
        family: &Arc<dyn Family>,
        devices: &[Device],
        pod_uids: &[String],
    ) -> Result<()> {
        let listings = devices.iter().map(|device| format!("{} {:?}", device.name, device.listing));
        let cache_key: Vec<_> = pod_uids.iter().cloned().chain(listings).collect();
        while self.found.cache_key != cache_key {
            let running = self.running.get_or_insert_with(|| {
                let (host, family) = (host.clone(), family.clone());
                let (devices, cache_key) = (devices.to_vec(), cache_key.clone());
                let task = spawn_blocking(move || Found {
                    cache_key,
                    nodes: identifying_nodes(&host, family.as_ref(), &devices),
                });
                Running { deadline: Instant::now() + LOOKUP_TIMEOUT, task }
            });
            let ended = timeout_at(running.deadline, &mut running.task).await;
            let ended = ended.with_context(|| {
                format!("the host does not answer for {} devices", family.name())
            })?;
            self.running = None;
            self.found = ended?;
        }
        Ok(())
    }
}

/// Returns for each device the nodes that no other device has. A device with no such node, like one
/// core of a chip, gets all its nodes. This blocks on the host.
fn identifying_nodes(host: &Host, family: &dyn Family, devices: &[Device]) -> NodesByDevice {
    let nodes_of = |device: &Device| {
        let nodes = family.device_edits(host, device).unwrap_or_default().nodes;
        let paths = nodes.iter().map(|node| node.container_path.display().to_string());
        (device.name.clone(), paths.collect())
    };
    let all: NodesByDevice = devices.iter().map(nodes_of).collect();
    let is_unique = |node: &&String| all.values().filter(|nodes| nodes.contains(node)).count() == 1;
    let identifying = |(device, nodes): (&String, &Vec<String>)| {
        let unique: Vec<_> = nodes.iter().filter(is_unique).cloned().collect();
        (device.clone(), if unique.is_empty() { nodes.clone() } else { unique })
    };
    all.iter().map(identifying).collect()
}
