//! Asks the host's own daemon whether it is ready.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};
use polydra_model::Host;
use polydra_model::channels::{Channels, HostProbe};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::error::ChannelError;
use crate::engine::step;

/// This blocks for a few seconds at most.
pub fn check(host: &Host, channels: &dyn Channels) -> Result<(), ChannelError> {
    let asked = channels.host_probe(host).map_err(Into::into).and_then(|probe| ask(host, probe));
    asked.map_err(|cause| ChannelError::HostDaemon(format!("{cause:#}")))
}

#[allow(unsafe_code)]
fn ask(host: &Host, HostProbe { root, step }: HostProbe) -> Result<()> {
    let network = File::open(host.path("/proc/1/ns/net"))
        .context("cannot open the host's network namespace")?;
    let root = CString::new(host.path(root).into_os_string().into_vec())?;
    let enter_host = move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        rustix::process::chroot(root.as_c_str())?;
        Ok(rustix::process::chdir(c"/")?)
    };
    let mut command = step::command(&step);
    // SAFETY: between fork and exec, the closure makes three system calls and allocates nothing.
    unsafe { command.pre_exec(enter_host) };
    step::run(command, &step, "", "its log").map(drop)
}
