//! What a daemon with [`Peers`] sees of the network.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use polydra_model::Host;
use polydra_model::service::{Peers, RunDir};
use rustix::mount::mount_bind;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// This thread is in the host's network, and has an `/etc/hosts` of its own. So have the programs
/// that it starts.
pub struct Network {
    hosts: File,
}

impl Network {
    /// The thread must have a mount namespace of its own already.
    pub fn enter(host: &Host, dir: &RunDir) -> Result<Self> {
        let namespace = File::open(host.path("/proc/1/ns/net"))
            .context("cannot open the host's network namespace")?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
            .context("cannot enter the host's network")?;
        let hosts = File::create(dir.hosts()).context("cannot make its list of hosts")?;
        mount_bind(dir.hosts(), "/etc/hosts").context("cannot mount its list of hosts")?;
        Ok(Self { hosts })
    }

    /// The file is mounted, so it is overwritten in place. It is never empty meanwhile.
    pub fn set_peers(&self, peers: &Peers) -> Result<()> {
        let content = peers.hosts();
        (self.hosts.write_all_at(content.as_bytes(), 0))
            .and_then(|()| self.hosts.set_len(content.len() as u64))
            .context("cannot write its list of hosts")
    }
}
