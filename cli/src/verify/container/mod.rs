//! A small OCI runtime, for one kind of container.
//!
//! The container has its own mount, PID, network, IPC and cgroup namespaces, a device cgroup, and a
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

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde_json::json;
use tempfile::TempDir;

use super::report::Findings;
use super::stop::{Objection, Stop};
use cgroup::Cgroup;
pub use cgroup::Hierarchy;
pub use init::{INIT_ARGUMENT, init};
pub use plan::{Bind, Plan};
pub use process::{Limits, Process};

const HOOK: &str = "polydra-hook";

pub struct Runtime {
    hierarchy: Hierarchy,
    program: PathBuf,
}

/// The cgroup and the directory of one container, which have the same name. Both are removed when
/// this is dropped.
pub struct Sandbox {
    pub cgroup: Cgroup,
    directory: TempDir,
}

impl Sandbox {
    pub fn new(hierarchy: &Hierarchy, plan: &Plan) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("polydra-verify-").tempdir();
        let directory = directory.context("cannot make a temporary directory; set TMPDIR")?;
        let numbers = rootfs::nodes(plan).map(|node| node.number).collect();
        let cgroup =
            hierarchy.create(directory.path().file_name().unwrap_or_default(), &numbers)?;
        Ok(Self { cgroup, directory })
    }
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
    /// as soon as one of the `limits` is reached.
    pub fn run(&self, plan: &Plan, limits: &Limits, findings: &mut Findings) -> Result<(), Stop> {
        let sandbox = Sandbox::new(&self.hierarchy, plan)?;
        let mut container = self.start(&sandbox, plan, limits)?;
        while let Some(line) = container.next_line(limits)? {
            // A line that is not an outcome was printed by a vendor's library.
            if let Ok((check, outcome)) = serde_json::from_str(&line) {
                findings.set(check, outcome);
            }
        }
        Ok(())
    }

    /// Creates a container, runs its hooks, and lets it start on its checks. Drop the process
    /// before the sandbox.
    pub fn start(&self, sandbox: &Sandbox, plan: &Plan, limits: &Limits) -> Result<Process, Stop> {
        let hook = self.program.with_file_name(HOOK);
        if !plan.hook_calls.is_empty() && !hook.exists() {
            return Err(Stop::NotTried(Objection::NoHook(hook)));
        }
        let bundle = sandbox.directory.path().canonicalize()?;
        write_bundle(&bundle, plan, &hook)?;

        let mut command = Command::new(&self.program);
        command.arg(INIT_ARGUMENT).arg(&bundle);
        let mut container = Process::in_new_pid_namespace(&mut command)?;
        sandbox.cgroup.add(container.id())?;
        container.release()?;
        container.next_line(limits)?.context("the container's process ended early")?;

        let state = json!({
            "ociVersion": "1.0.2", "id": "verify", "status": "creating",
            "pid": container.id(), "bundle": bundle,
        });
        fs::write(bundle.join("state.json"), state.to_string())?;
        for args in &plan.hook_calls {
            let state = Stdio::from(fs::File::open(bundle.join("state.json"))?);
            let mut call = Process::start(Command::new(&hook).args(args), state)?;
            while call.next_line(limits)?.is_some() {}
        }

        limits.check()?;
        container.release()?;
        Ok(container)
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
