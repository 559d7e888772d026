//! Reads what each container has in its `/dev`. It asks only the kernel and the simulated GPUs, so
//! no record of the agent's, the kubelet's or the runtime's can mislead it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use polydra_sim::nvidia;

use crate::clearing::LastHolders;
use crate::hosts::{HOSTS, Host, name_of};
use crate::limits::Limits;
use crate::report::{Report, lock};
use crate::resets::{self, FirstCounts};
use crate::rules::{self, Holder};
use crate::workload::{Ask, VARIABLE};

const PERIOD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Observer {
    /// When each pod last had devices.
    seen: Mutex<BTreeMap<String, Instant>>,
    last_holders: Mutex<LastHolders>,
    first_counts: Mutex<FirstCounts>,
}

impl Observer {
    pub fn watch(&self, report: &Report) {
        loop {
            for host in &HOSTS {
                // A node that is down has no containers.
                if self.sample(host, report).is_ok() {
                    report.count("looks at a node");
                }
            }
            std::thread::sleep(PERIOD);
        }
    }

    pub fn has_seen(&self, pod: &str, since: Instant) -> bool {
        lock(&self.seen).get(pod).is_some_and(|time| *time > since)
    }

    fn sample(&self, host: &Host, report: &Report) -> Result<()> {
        let (clearings, resets) = (host.clearings()?, resets::counts(host));
        let (time, mut holders) = (Instant::now(), holders(host)?);
        let modes = host.hardware().into_iter().map(|gpu| nvidia::modes(&host.tree(), gpu.bus));
        let modes = modes.collect::<Result<Vec<_>>>()?;
        let (splits, limits) = (host.splits()?, Limits::read(host, &holders)?);
        // The holders that are still there were all there at once, and while the GPUs were read.
        let alive = host.path("/proc")?;
        holders.retain(|holder| {
            pod_of(&alive.join(&holder.process)).is_some_and(|(pod, _)| pod == holder.pod)
        });
        let mut violations = rules::violations(host, &holders, &modes, splits.as_ref());
        violations.extend(limits.violations(host, &holders));
        let afterwards = host.clearings()?;
        violations.extend(lock(&self.last_holders).violations(&holders, &clearings, &afterwards));
        let resets_now = resets::counts(host);
        violations.extend(lock(&self.first_counts).violations(&holders, &resets, &resets_now));
        for (broken, detail) in violations {
            report.find(broken, format!("{}: {detail}", host.name));
        }
        lock(&self.seen).extend(holders.into_iter().map(|holder| (holder.pod, time)));
        Ok(())
    }
}

pub fn holders(host: &Host) -> Result<Vec<Holder>> {
    let holder = |process: &Path| {
        let (pod, ask) = pod_of(process)?;
        let gpus = minors(&process.join("root/dev"), "nvidia");
        let capabilities = minors(&process.join("root/dev/nvidia-caps"), "nvidia-cap");
        let render_nodes = minors(&process.join("root/dev/dri"), "renderD");
        let has_chip = !minors(&process.join("root/dev"), "neuron").is_empty();
        let (core, process) = (variable(process, "NEURON_RT_VISIBLE_CORES"), name_of(process));
        Some(Holder { process, pod, ask, gpus, capabilities, render_nodes, has_chip, core })
    };
    Ok(host.processes()?.iter().filter_map(|process| holder(process)).collect())
}

/// A process has the workload's variable from when its container is complete until it begins to
/// exit.
fn pod_of(process: &Path) -> Option<(String, Ask)> {
    let found = serde_json::from_str(&variable(process, VARIABLE)?).ok()?;
    // The runtime may pass a container's variables to its hooks.
    fs::read_to_string(process.join("comm")).ok()?.eq("sleep\n").then_some(found)
}

fn variable(process: &Path, name: &str) -> Option<String> {
    let variables = fs::read_to_string(process.join("environ")).ok()?;
    let value = variables.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    value.map(String::from)
}

/// The minor numbers of the character devices whose names are this prefix and a number. The name
/// could lie; the minor cannot.
fn minors(dir: &Path, prefix: &str) -> BTreeSet<u32> {
    let minor = |entry: fs::DirEntry| {
        entry.file_name().to_str()?.strip_prefix(prefix)?.parse::<u32>().ok()?;
        let file = entry.metadata().ok().filter(|file| file.file_type().is_char_device())?;
        let minor = rustix::fs::minor(file.rdev());
        // The simulator moves a GPU's major into its minor where the machine has a real driver.
        Some(if prefix == "nvidia-cap" { minor } else { minor & 0xff })
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(minor).collect()
}
