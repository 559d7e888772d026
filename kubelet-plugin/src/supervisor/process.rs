//! Runs a service's programs. No wait for one is unbounded, since it may be stuck in a driver.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use polydra_model::service::{Service, Step};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const DEADLINE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_ANSWER_BYTES: u64 = 512;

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
    let input = step.input.replace(Step::LAST_ANSWER, last_answer);
    let program = step.program.file_name().unwrap_or_default().to_string_lossy();
    let words = step.args.iter().chain([&input]).filter(|word| !word.is_empty());
    let title = words.fold(program.into_owned(), |title, word| format!("{title} {word}"));
    let (status, output) = run_to_end(command(service, step), &input)
        .with_context(|| format!("cannot run `{title}`"))?;
    ensure!(status.success(), "`{title}` ended with {status}: {}", output.trim());
    let answer = output.lines().next();
    let is_expected = |start: &String| answer.is_some_and(|answer| answer.starts_with(start));
    ensure!(
        step.answers.is_empty() || step.answers.iter().any(is_expected),
        "`{title}` answered {:?}; the log of this node's pod of polydra-services may say why",
        output.trim()
    );
    Ok(answer.unwrap_or_default().to_owned())
}

/// The input and the output are files, which unlike pipes can block neither side.
fn run_to_end(mut command: Command, input: &str) -> Result<(ExitStatus, String)> {
    let in_memory = || memfd_create("step", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, mut output) = (in_memory()?, in_memory()?);
    writeln!(stdin, "{input}")?;
    stdin.rewind()?;
    let mut child =
        command.stdin(stdin).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            let mut said = Vec::new();
            output.rewind()?;
            output.take(MAX_ANSWER_BYTES).read_to_end(&mut said)?;
            return Ok((status, String::from_utf8_lossy(&said).into_owned()));
        }
        sleep(POLL_INTERVAL);
    }
    drop(child.kill());
    drop(std::thread::Builder::new().spawn(move || child.wait()));
    bail!("it did not end within {} s", DEADLINE.as_secs())
}

fn command(service: &Service, step: &Step) -> Command {
    let mut command = Command::new(&step.program);
    command.args(&step.args).env_clear().envs(&service.env);
    command
}
