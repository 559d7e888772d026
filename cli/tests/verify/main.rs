//! `polydra verify` on simulated hosts.

#![cfg(test)]

mod broken;
mod families;
mod holders;
mod lifetime;
mod limits;
mod runtimes;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use polydra_sim::Tree;
use polydra_test_support::Wait;
use serde_json::Value;
use tempfile::TempDir;

/// Two GPUs of `h100x8`, with the minor numbers 2 and 3.
const FIRST: &str = "nvidia-0000-18-00-0";
const SECOND: &str = "nvidia-0000-2a-00-0";

/// A simulated host, or a return from the test if this is not root.
macro_rules! host {
    ($profile:expr) => {
        match crate::Host::simulate($profile) {
            Some(host) => host,
            None => return polydra_sim::skipped("verify needs root"),
        }
    };
}
use host;

struct Host {
    tree: Tree,
    /// Holds the tree, and the command's `TMPDIR`.
    dir: TempDir,
}

impl Host {
    fn simulate(profile: &str) -> Option<Self> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("tmp")).unwrap();
        let tree = polydra_sim::build(profile, &dir.path().join("host")).unwrap();
        // The host is in the kernel's first PID namespace, even where the test is not.
        tree.symlink("proc/1/ns/pid", "pid:[4026531836]").unwrap();
        rustix::process::geteuid().is_root().then_some(Self { tree, dir })
    }

    fn set_up(&self, mut command: Command, args: &[&str]) -> Command {
        command.args(["verify", "--host-root"]).arg(self.tree.root()).args(args);
        command.env("POLYDRA_TPU_METADATA_ADDRESS", "none").env("POLYDRA_OUTPUT", "json");
        command.env("TMPDIR", self.dir.path().join("tmp"));
        command
    }

    fn command(&self, args: &[&str]) -> Command {
        self.set_up(Command::new(env!("CARGO_BIN_EXE_polydra")), args)
    }

    fn verify(&self, args: &[&str]) -> Verified {
        Verified::by(&mut self.command(args))
    }

    /// See the stand-in's source for the form.
    fn set_cuda_faults(&self, faults: &str) {
        self.tree.write("proc/driver/nvidia/standin-cuda-faults", faults).unwrap();
    }

    /// Starts verifying `FIRST`, and returns once its container hangs in CUDA.
    fn start_hanging(&self) -> (Child, Container) {
        self.set_cuda_faults("cuInit hang");
        let mut command = self.command(&[FIRST]);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let children = format!("/proc/{0}/task/{0}/children", child.id());
        let container = wait_for("the container", || {
            std::fs::read_to_string(&children).ok()?.split_whitespace().find_map(|id| {
                let process = Path::new("/proc").join(id);
                let read = |name| std::fs::read_to_string(process.join(name)).ok();
                read("maps").filter(|maps| maps.contains("libcuda"))?;
                let cgroups = read("cgroup")?;
                let line = cgroups.lines().find(|line| line.contains("polydra-verify-"))?;
                let [_, controller, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                    return None;
                };
                let cgroup = format!("/sys/fs/cgroup/{controller}{path}").into();
                Some(Container { process, cgroup })
            })
        });
        (child, container)
    }

    fn temporary_files(&self) -> usize {
        self.dir.path().join("tmp").read_dir().unwrap().count()
    }
}

struct Container {
    process: PathBuf,
    cgroup: PathBuf,
}

/// Waits until `look` finds something.
#[track_caller]
fn wait_for<T>(what: &str, look: impl Fn() -> Option<T>) -> T {
    let found = Wait::up_to(Duration::from_secs(60)).poll(look, Option::is_some);
    found.ok().flatten().unwrap_or_else(|| panic!("waited in vain for {what}"))
}

#[derive(Debug)]
struct Verified {
    report: Value,
    errors: String,
    status: Option<i32>,
}

impl From<Output> for Verified {
    fn from(output: Output) -> Self {
        Self {
            report: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            errors: String::from_utf8_lossy(&output.stderr).into(),
            status: output.status.code(),
        }
    }
}

impl Verified {
    fn by(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    fn rows(&self) -> &[Value] {
        self.report["checks"].as_array().unwrap_or_else(|| panic!("no report: {}", self.errors))
    }

    /// How many devices have this result of the check.
    fn count(&self, check: &str, result: &str) -> usize {
        self.rows().iter().filter(|row| row["check"] == check && row["result"] == result).count()
    }

    #[track_caller]
    fn assert(&self, device: &str, check: &str, result: &str, detail: &str) {
        let row = self.rows().iter().find(|row| row["device"] == device && row["check"] == check);
        let is_as_expected = row.is_some_and(|row| {
            row["result"] == result && row["detail"].as_str().unwrap().contains(detail)
        });
        assert!(is_as_expected, "expected {check} {result}, {detail:?}, in {:#}", self.report);
        assert!(result != "failed" || self.status == Some(1), "{self:?}");
    }

    #[track_caller]
    fn assert_success(&self) {
        assert_eq!(self.status, Some(0), "{:#}\n{}", self.report, self.errors);
    }

    #[track_caller]
    fn assert_refusal(&self, message: &str) {
        assert!(self.status == Some(1) && self.errors.contains(message), "{self:?}");
    }

    #[track_caller]
    fn assert_untouched(&self, device: &str, reason: &str) {
        for check in ["container", "nodes", "isolation", "driver", "runtime"] {
            self.assert(device, check, "notTried", reason);
        }
    }
}
