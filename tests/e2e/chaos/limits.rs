//! What must hold a container to its share at one moment.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use polydra_e2e::limit_on_cgroup;
use polydra_sim::nvidia::mps::{self, ComputeMode};

use crate::hosts::{Host, SHARES, Use};
use crate::report::Broken;
use crate::rules::{Holder, shares};

/// The driver's view of a node's shared GPUs.
pub struct Limits {
    /// The limit in MiB on the GPU that is shared without MPS, by the holder's process.
    memory: BTreeMap<String, Option<u64>>,
    /// Whether the GPU under MPS lets processes in that are not the daemon's clients.
    admits_any_process: bool,
}

impl Limits {
    pub fn read(host: &Host, holders: &[Holder]) -> Result<Self> {
        let mut memory = BTreeMap::new();
        let (shared, cgroups) = (host.gpu(Use::Shared), host.path(crate::hosts::CGROUPS)?);
        for holder in holders {
            let Some(gpu) = shared.as_ref().filter(|gpu| holder.gpus.contains(&gpu.minor)) else {
                continue;
            };
            let listed = host.path(&format!("/proc/{}/cgroup", holder.process))?;
            let Ok(listed) = fs::read_to_string(listed) else { continue };
            // Seen from outside the node, the name starts with the node's own root cgroup.
            let name = listed.lines().find_map(|line| line.strip_prefix("0::/")?.split_once('/'));
            let (_, name) = name.context("no cgroup v2")?;
            let limit = limit_on_cgroup(&cgroups.join(name), gpu.minor);
            memory.insert(holder.process.clone(), limit);
        }
        let mode = host.gpu(Use::Mps).map(|gpu| mps::compute_mode(&host.tree(), gpu.bus));
        Ok(Self { memory, admits_any_process: mode == Some(ComputeMode::Default) })
    }

    /// `holders` must all have been running while the limits were read.
    pub fn violations(&self, host: &Host, holders: &[Holder]) -> Vec<(Broken, String)> {
        let has =
            |holder: &Holder, usage| host.gpu(usage).filter(|gpu| holder.gpus.contains(&gpu.minor));
        let mut found = Vec::new();
        for holder in holders {
            if self.admits_any_process && has(holder, Use::Mps).is_some() {
                found.push(format!("{} is under MPS, and its GPU admits any process", holder.pod));
            }
            let (Some(gpu), Some(limit)) =
                (has(holder, Use::Shared), self.memory.get(&holder.process))
            else {
                continue;
            };
            let count = shares(holder);
            let expected = (count < SHARES).then(|| gpu.memory_mib * count as u64 / SHARES as u64);
            if *limit != expected {
                found
                    .push(format!("{} has a limit of {limit:?} MiB, not {expected:?}", holder.pod));
            }
        }
        found.into_iter().map(|detail| (Broken::WrongLimit, detail)).collect()
    }
}
