//! The steps that run in a process of their own.
//!
//! A driver makes an unbind wait in the kernel for as long as the device is open, and no signal
//! ends that wait. In a thread of the agent, it would keep the agent from exiting, and so keep the
//! next agent from leading. A child keeps only the lock of the one device.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

use polydra_model::Host;
use polydra_model::vfio::HostCommand;

use crate::engine::program::{self, Outcome};

const WRITE: &str = "--write-child";
const RUN: &str = "--run-child";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("cannot {what}: {cause}")]
    Failed { what: String, cause: String },
    /// The step is still under way, so nothing else may be done to the device.
    #[error("cannot {what}: the kernel has not answered in {} s", DEADLINE.as_secs())]
    Hung { what: String },
}

/// Takes one step, if this process was started for that.
pub fn run_as_child() -> Option<ExitCode> {
    let args = Vec::from_iter(std::env::args_os().skip(1));
    let outcome = match &args[..] {
        [mode, file, value] if mode == WRITE => write(file, value),
        [mode, root, program, args @ ..] if mode == RUN => run(root, program, args),
        _ => return None,
    };
    let Err(cause) = outcome else { return Some(ExitCode::SUCCESS) };
    eprintln!("{cause}");
    Some(ExitCode::FAILURE)
}

fn write(file: &OsStr, value: &OsStr) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_encoded_bytes())
}

fn run(root: &OsStr, program: &OsStr, args: &[OsString]) -> io::Result<()> {
    std::os::unix::fs::chroot(root)?;
    Err(Command::new(program).args(args).current_dir("/").env_clear().env("PATH", HOST_PATH).exec())
}

/// Takes steps for the device whose lock this is. Each step shares the lock until it has ended.
pub struct Steps<'a> {
    pub host: &'a Host,
    pub lock: &'a File,
}

impl Steps<'_> {
    /// Writes to a file of sysfs, which `file` names as this process sees it.
    pub fn write(&self, file: &Path, value: &str, what: String) -> Result<(), StepError> {
        self.take([WRITE.as_ref(), file.as_os_str(), value.as_ref()].into_iter(), what)
    }

    pub fn run(&self, HostCommand { root, words }: &HostCommand) -> Result<(), StepError> {
        let root = self.host.path(root);
        let args = [RUN.as_ref(), root.as_os_str()].into_iter().chain(words.iter().map(OsStr::new));
        self.take(args, format!("run `{}`", words.join(" ")))
    }

    fn take<'a>(
        &self,
        args: impl Iterator<Item = &'a OsStr>,
        what: String,
    ) -> Result<(), StepError> {
        match self.wait_for(args) {
            Ok(Some(())) => Ok(()),
            Ok(None) => Err(StepError::Hung { what }),
            Err(cause) => Err(StepError::Failed { what, cause: cause.to_string() }),
        }
    }

    /// Returns `None` if the step has not ended in time.
    fn wait_for<'a>(&self, args: impl Iterator<Item = &'a OsStr>) -> io::Result<Option<()>> {
        let mut command = Command::new("/proc/self/exe");
        match program::run_within(command.args(args).stdin(self.lock.try_clone()?), DEADLINE)? {
            Outcome::Ended { status, .. } if status.success() => Ok(Some(())),
            Outcome::Ended { status, output } => {
                Err(io::Error::other(format!("{} ({status})", output.trim())))
            }
            Outcome::StillRunning(mut child) => {
                thread::Builder::new().spawn(move || child.wait())?;
                Ok(None)
            }
        }
    }
}
