//! Has the agent limit a container to its shares of devices' memory, or refuses the container.

use std::fs;

use anyhow::{Context, Result};
use polydra_model::{Cgroup, HookCall, LimitRequest, MemoryLimit};

use crate::agent;
use crate::container::Container;

const UNDECIDED: &str = "cannot limit the container to its share of memory";

/// A cgroup has one limit for each device, whichever claims its shares come from. So the first of a
/// container's calls asks for all of them, and the others do nothing.
pub fn limit(container: &Container, called_for: &MemoryLimit) -> Result<()> {
    let mut shares = Vec::new();
    for json in container.arguments_of(HookCall::LIMIT_MEMORY) {
        let MemoryLimit { share, .. } =
            serde_json::from_str(json).context("cannot read another claim's limit")?;
        if !shares.contains(&share) {
            shares.push(share);
        }
    }
    match shares.iter().position(|share| *share == called_for.share) {
        Some(0) => {}
        Some(_) => return Ok(()),
        // A runtime may keep the hooks out of the bundle's config.
        None => shares.push(called_for.share.clone()),
    }
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", container.pid))
        .with_context(|| format!("{UNDECIDED}: cannot read its cgroup"))?;
    let cgroup = Cgroup::name_in(&cgroups)
        .with_context(|| format!("{UNDECIDED}: it is in no cgroup of version 2"))?;
    let pod = container.pod_uid().map(str::to_owned);
    let request = LimitRequest { cgroup: cgroup.into(), id: container.id.clone(), pod, shares };
    agent::require_admission(&called_for.sockets, &request, UNDECIDED)
}
