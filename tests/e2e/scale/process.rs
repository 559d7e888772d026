//! The programs that a run starts, and what they cost.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

/// The unit of CPU time in /proc, whatever the kernel's own rate.
const TICKS_PER_SECOND: f64 = 100.0;

/// A program that gets SIGTERM, as from a kubelet, when this is dropped.
pub struct Process(Child);

impl Process {
    /// A command whose process ends with this one, even if this one is killed.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL").arg(program);
        command
    }

    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn();
        child.map(Self).with_context(|| format!("cannot start {command:?}"))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(&self.0.id().to_string())
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib: f64 = line.context("it has ended")?.trim_end_matches("kB").trim().parse()?;
        Ok(kib * 1024.0 / 1e6)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.has_ended() && kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok() {
            drop(self.0.wait());
        }
    }
}

/// The CPU time of the threads that the process has now, to the nanosecond.
pub fn cpu_seconds(pid: &str) -> Result<f64> {
    let mut sum = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let times = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
        sum += times.split(' ').next().and_then(|field| field.parse().ok()).unwrap_or(0.0);
    }
    Ok(sum / 1e9)
}

/// The CPU time of this process's children that have ended.
pub fn ended_cpu_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: Result<f64, _> = fields.skip(13).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}
