//! The changes to a device that run in a process of their own.
//!
//! A driver can make an unbind or a reset wait in the kernel for ever, and no signal ends that
//! wait. In a thread of the agent, it would keep the agent from exiting, and so keep the next agent
//! from leading. A child keeps only the lock of the one device.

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
const READ: &str = "--read-child";
const RUN: &str = "--run-child";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error("cannot {what}: {cause}")]
    Failed { what: String, cause: String },
    /// The step is still under way, so nothing else may be done to the device.
    #[error("cannot {what}: the kernel has not answered in {} s", waited.as_secs())]
    Hung { what: String, waited: Duration },
}

/// Takes one step, if this process was started for that.
pub fn run_as_child() -> Option<ExitCode> {
    let args = Vec::from_iter(std::env::args_os().skip(1));
    let outcome = match &args[..] {
        [mode, file, value] if mode == WRITE => write(file, value),
        [mode, file] if mode == READ => read(file),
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

fn read(file: &OsStr) -> io::Result<()> {
    io::stdout().write_all(&std::fs::read(file)?)
}

fn run(root: &OsStr, program: &OsStr, args: &[OsString]) -> io::Result<()> {
    std::os::unix::fs::chroot(root)?;
    Err(Command::new(program).args(args).current_dir("/").env_clear().env("PATH", HOST_PATH).exec())
}

/// Takes steps for the device whose lock this is. Each step shares the lock until it has ended.
pub struct Steps<'a> {
    pub host: &'a Host,
    pub lock: &'a File,
    /// How long to wait for each step.
    pub limit: Duration,
}

impl Steps<'_> {
    /// Writes to a file of sysfs, which `file` names as this process sees it.
    pub fn write(&self, file: &Path, value: &str, what: String) -> Result<(), StepError> {
        self.take(child(WRITE).arg(file).arg(value), what).map(drop)
    }

    /// Reads the start of a file whose reading changes the device.
    pub fn read(&self, file: &Path, what: String) -> Result<String, StepError> {
        self.take(child(READ).arg(file), what)
    }

    pub fn run(&self, HostCommand { root, words }: &HostCommand) -> Result<(), StepError> {
        let what = format!("run `{}`", words.join(" "));
        self.take(child(RUN).arg(self.host.path(root)).args(words), what).map(drop)
    }

    /// Runs any program as a step, and returns the start of its output.
    pub fn take(&self, command: &mut Command, what: String) -> Result<String, StepError> {
        match self.wait_for(command) {
            Ok(Some(output)) => Ok(output),
            Ok(None) => Err(StepError::Hung { what, waited: self.limit }),
            Err(cause) => Err(StepError::Failed { what, cause: cause.to_string() }),
        }
    }

    /// Returns `None` if the step has not ended in time.
    fn wait_for(&self, command: &mut Command) -> io::Result<Option<String>> {
        match program::run_within(command.stdin(self.lock.try_clone()?), self.limit)? {
            Outcome::Ended { status, output } if status.success() => Ok(Some(output.trim().into())),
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

fn child(mode: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg(mode);
    command
}
