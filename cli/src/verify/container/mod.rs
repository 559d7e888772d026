//! A small OCI runtime, for one kind of container.
//!
//! The container has its own mount, PID, network and IPC namespaces, a device cgroup, and a
//! runtime's usual capabilities. Its image is this program and the C library. Its mounts and
//! processes end with its first process, so only a cgroup and a small bundle need removing.

mod bpf;
mod cgroup;
mod init;
mod plan;
mod process;
mod rootfs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde_json::json;

use super::report::Findings;
use super::stop::{Objection, Stop};
use cgroup::Hierarchy;
pub use init::{INIT_ARGUMENT, init};
pub use plan::{Bind, Plan};
use process::{Limits, Process};

const HOOK: &str = "polydra-hook";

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

    /// Runs a container, and adds the outcomes of its checks to `findings`. The container is killed
    /// as soon as `check_free` fails, or after `timeout`.
    pub fn run(
        &self,
        plan: Plan,
        timeout: Duration,
        check_free: &dyn Fn() -> Result<(), Objection>,
        findings: &mut Findings,
    ) -> Result<(), Stop> {
        let hook = self.program.with_file_name(HOOK);
        if !plan.hook_calls.is_empty() && !hook.exists() {
            return Err(Stop::NotTried(Objection::NoHook(hook)));
        }
        let limits = Limits { deadline: Instant::now() + timeout, timeout, check_free };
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
            // A line that is not an outcome was printed by a vendor's library.
            if let Ok((check, outcome)) = serde_json::from_str(&line) {
                findings.set(check, outcome);
            }
        }
        Ok(())
    }
}

/// Writes `config.json`, which the hook reads, and the plan, which the container's first process
/// reads.
fn write_bundle(bundle: &Path, plan: &Plan, hook: &Path) -> Result<()> {
    let file_systems =
        rootfs::FILE_SYSTEMS.map(|(kind, path)| json!({"destination": path, "type": kind}));
    let binds = plan.binds.iter().map(|Bind { source, destination, .. }| {
        json!({"destination": destination, "type": "bind", "source": source})
    });
    let hooks = plan.hook_calls.iter().map(|args| {
        let args = [&[HOOK.to_owned()], &args[..]].concat();
        json!({"path": hook, "args": args})
    });
    let env = plan.env.iter().map(|(name, value)| format!("{name}={value}"));
    let devices = plan.inspection.nodes.iter().map(|node| json!({"path": node.path, "type": "c"}));
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": rootfs::NAME},
        "mounts": Vec::from_iter(file_systems.into_iter().chain(binds)),
        "process": {"env": Vec::from_iter(env)},
        "hooks": {"createRuntime": Vec::from_iter(hooks)},
        "linux": {"devices": Vec::from_iter(devices)},
    });
    let write = || {
        fs::create_dir(bundle.join(rootfs::NAME))?;
        fs::write(bundle.join("config.json"), config.to_string())?;
        anyhow::Ok(fs::write(bundle.join(init::PLAN), serde_json::to_vec(plan)?)?)
    };
    write().with_context(|| format!("cannot write to {}", bundle.display()))
}
