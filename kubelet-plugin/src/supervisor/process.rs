//! Runs a service's programs. No wait for one is unbounded, since it may be stuck in a driver.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use polydra_model::service::{Service, Step};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::engine::step;

const DEADLINE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Makes `dir` the `/dev/shm` of this thread, and of the programs that it starts.
#[allow(unsafe_code)]
pub fn use_as_shared_memory(dir: &Path) -> io::Result<()> {
    // SAFETY: the thread keeps sharing its descriptors with the others.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
    // The host's later mounts still arrive, and ours does not leave.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    Ok(mount_bind(dir, "/dev/shm")?)
}

/// A daemon with all of its children, which are killed when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    /// The daemon writes to the supervisor's own output.
    pub fn start(service: &Service) -> Result<Self> {
        let child = command(service, &service.daemon).stdin(Stdio::null()).process_group(0).spawn();
        child.map(Self).with_context(|| format!("cannot run {}", service.daemon.program.display()))
    }

    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        self.0.try_wait().context("cannot wait for the daemon")
    }

    /// Sends nothing to a daemon that has ended, whose ID may be another process's by now.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.0), signal).context("cannot signal the daemon")?;
        }
        Ok(())
    }

    /// Gives the daemon a few seconds to end by itself.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let deadline = Instant::now() + DEADLINE;
        while self.exit_status()?.is_none() && Instant::now() < deadline {
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let (group, deadline) = (Pid::from_child(&self.0), Instant::now() + DEADLINE);
        // The wait fails once the group has no process left, and its ID may then be given again.
        while let Ok(reaped) = waitpgid(group, WaitOptions::NOHANG) {
            if reaped.is_none() {
                if kill_process_group(group, Signal::KILL).is_err() || Instant::now() > deadline {
                    return tracing::error!("the daemon's processes do not end");
                }
                sleep(POLL_INTERVAL);
            }
        }
    }
}

/// Takes one step, and returns the first line that it wrote.
pub fn run(service: &Service, step: &Step, last_answer: &str) -> Result<String> {
    let log = "the log of this node's pod of polydra-services";
    step::run(command(service, step), step, last_answer, log)
}

fn command(service: &Service, step: &Step) -> Command {
    let mut command = step::command(step);
    command.envs(&service.env);
    command
}
