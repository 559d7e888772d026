//! The device nodes that tell one device from another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use polydra_model::{Device, Family, Host};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

const DEADLINE: Duration = Duration::from_secs(3);

type Nodes = BTreeMap<String, Vec<String>>;
/// The pods and devices that a lookup was for.
type Occasion = Vec<String>;

/// One family's, looked up again for each new pod, since a driver reload renumbers them.
#[derive(Default)]
pub struct Lookup {
    found: (Occasion, Nodes),
    /// One that hangs is seen out, never repeated.
    running: Option<(Instant, JoinHandle<(Occasion, Nodes)>)>,
}

impl Lookup {
    pub fn of(&self, device: &str) -> &[String] {
        self.found.1.get(device).map_or(&[], Vec::as_slice)
    }

    pub async fn refresh(
        &mut self,
        host: &Host,
        family: &Arc<dyn Family>,
        devices: &[Device],
        pods: &[String],
    ) -> Result<()> {
        let mut occasion = pods.to_vec();
        occasion
            .extend(devices.iter().map(|device| format!("{} {:?}", device.name, device.listing)));
        while self.found.0 != occasion {
            let (deadline, task) = self.running.get_or_insert_with(|| {
                let (host, family, devices, occasion) =
                    (host.clone(), family.clone(), devices.to_vec(), occasion.clone());
                let task =
                    spawn_blocking(move || (occasion, telling(&host, family.as_ref(), &devices)));
                (Instant::now() + DEADLINE, task)
            });
            let ended = timeout_at(*deadline, task).await;
            let ended = ended.with_context(|| {
                format!("the host does not answer for {} devices", family.name())
            })?;
            self.running = None;
            self.found = ended?;
        }
        Ok(())
    }
}

/// Those that only it has, or all if it has none such, as a core of a chip does. Blocks on the host.
fn telling(host: &Host, family: &dyn Family, devices: &[Device]) -> Nodes {
    let own = |device: &Device| {
        let nodes = family.device_edits(host, device).unwrap_or_default().nodes;
        (
            device.name.clone(),
            nodes.iter().map(|node| node.container_path.display().to_string()).collect(),
        )
    };
    let all: Nodes = devices.iter().map(own).collect();
    let is_unique = |node: &&String| all.values().filter(|nodes| nodes.contains(node)).count() == 1;
    let telling = |(device, nodes): (&String, &Vec<String>)| {
        let unique: Vec<_> = nodes.iter().filter(is_unique).cloned().collect();
        (device.clone(), if unique.is_empty() { nodes.clone() } else { unique })
    };
    all.iter().map(telling).collect()
}
