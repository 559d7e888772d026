//! A small OCI runtime, for one kind of container.
//!
//! The container has its own mount, PID, network and IPC namespaces, a device cgroup, and a
//! runtime's usual capabilities. Its image is this program and the C library. Its mounts and
//! processes end with its first process, so only a cgroup and a small bundle need removing.

mod bpf;
mod cgroup;
mod init;
mod process;
mod rootfs;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::inspect::Inspection;
use super::report::Findings;
use cgroup::Hierarchy;
pub use init::{INIT_ARGUMENT, init};
use process::{Limits, Process};

const HOOK: &str = "polydra-hook";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub path: PathBuf,
    pub number: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    /// As this process sees it.
    pub source: PathBuf,
    pub destination: PathBuf,
    pub writable: bool,
}

impl Bind {
    pub fn read_only(source: PathBuf, destination: impl Into<PathBuf>) -> Self {
        Self { source, destination: destination.into(), writable: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub binds: Vec<Bind>,
    pub env: BTreeMap<String, String>,
    /// Directories to search for libraries, after the image's own.
    pub library_path: Vec<PathBuf>,
    pub hook_calls: Vec<Vec<String>>,
    /// It also lists the nodes that the container gets.
    pub inspection: Inspection,
}

/// Why the checks that are left have no outcome.
pub enum Stop {
    Failed(anyhow::Error),
    NotTried(String),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Runtime {
    hierarchy: Hierarchy,
    program: PathBuf,
}

impl Runtime {
    /// Fails if this process can make no container.
    pub fn new() -> Result<Self> {
        let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::MKNOD | CapabilitySet::SYS_PTRACE;
        ensure!(
            rustix::thread::capabilities(None)?.effective.contains(needed),
            "verify needs root, or a privileged container: it takes CAP_SYS_ADMIN and CAP_MKNOD \
             to build containers, and CAP_SYS_PTRACE to see which devices are open"
        );
        let program = std::env::current_exe().context("cannot find this program")?;
        Ok(Self { hierarchy: Hierarchy::find()?, program })
    }

    /// Kills the container as soon as `objection` gives a reason.
    pub fn run(
        &self,
        plan: Plan,
        timeout: Duration,
        objection: &dyn Fn() -> Option<String>,
        findings: &mut Findings,
    ) -> Result<(), Stop> {
        let hook = self.program.with_file_name(HOOK);
        if !plan.hook_calls.is_empty() && !hook.exists() {
            return Err(Stop::NotTried(format!(
                "its container needs {}; `cargo install` the package {HOOK} too, or use Polydra's \
                 image",
                hook.display()
            )));
        }
        let limits = Limits { deadline: Instant::now() + timeout, timeout, objection };
        let directory = tempfile::Builder::new().prefix("polydra-verify-").tempdir();
        let directory = directory.context("cannot make a temporary directory; set TMPDIR")?;
        let bundle = directory.path().canonicalize()?;
        let numbers = rootfs::nodes(&plan).map(|node| node.number).collect();
        let cgroup = self.hierarchy.create(bundle.file_name().unwrap_or_default(), &numbers)?;
        write_bundle(&bundle, &plan, &hook)?;

        let mut command = Command::new(&self.program);
        command.arg(INIT_ARGUMENT).arg(&bundle);
        let mut container = Process::in_new_pid_namespace(&mut command)?;
        cgroup.add(container.id())?;
        container.release()?;
        container.next_line(&limits)?.context("the container's process ended early")?;

        let state = json!({
            "ociVersion": "1.0.2", "id": "verify", "status": "creating",
            "pid": container.id(), "bundle": bundle,
        });
        fs::write(bundle.join("state.json"), state.to_string())?;
        for args in &plan.hook_calls {
            let state = Stdio::from(fs::File::open(bundle.join("state.json"))?);
            let mut call = Process::start(Command::new(&hook).args(args), state)?;
            while call.next_line(&limits)?.is_some() {}
        }

        limits.check()?;
        container.release()?;
        while let Some(line) = container.next_line(&limits)? {
            // Any other line is a vendor library's.
            if let Ok((check, outcome)) = serde_json::from_str(&line) {
                findings.set(check, outcome);
            }
        }
        Ok(())
    }
}

/// The hook reads `config.json`, and the container's first process reads the plan.
fn write_bundle(bundle: &Path, plan: &Plan, hook: &Path) -> Result<()> {
    let own = rootfs::FILE_SYSTEMS.map(|(kind, path)| json!({"destination": path, "type": kind}));
    let bind = |bind: &Bind| json!({"destination": bind.destination, "type": "bind", "source": bind.source});
    let call = |args: &Vec<String>| json!({"path": hook, "args": ([&[HOOK.to_owned()], &args[..]].concat())});
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": rootfs::NAME},
        "mounts": Vec::from_iter(own.into_iter().chain(plan.binds.iter().map(bind))),
        "process": {"env": Vec::from_iter(plan.env.iter().map(|(name, value)| format!("{name}={value}")))},
        "hooks": {"createRuntime": Vec::from_iter(plan.hook_calls.iter().map(call))},
        "linux": {"devices": Vec::from_iter(plan.inspection.nodes.iter().map(|node| json!({"path": node.path, "type": "c"})))},
    });
    let write = || {
        fs::create_dir(bundle.join(rootfs::NAME))?;
        fs::write(bundle.join("config.json"), config.to_string())?;
        anyhow::Ok(fs::write(bundle.join(init::PLAN), serde_json::to_vec(plan)?)?)
    };
    write().with_context(|| format!("cannot write to {}", bundle.display()))
}
