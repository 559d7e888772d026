//! A child process whose every wait is bounded, and that is killed when it is dropped.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use polydra_model::bounded;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::terminal::warn;
use crate::verify::stop::{Objection, Stop};

const POLL: Duration = Duration::from_millis(50);
/// How long to wait for a killed process. One that is inside a driver that hangs cannot be killed.
const KILL_DEADLINE: Duration = Duration::from_secs(10);

/// What ends a wait for a process early.
pub struct Limits<'a> {
    deadline: Instant,
    /// The time from the start to the deadline, for the error's message.
    timeout: Duration,
    check_free: &'a dyn Fn() -> Result<(), Objection>,
}

impl<'a> Limits<'a> {
    /// Waits end `timeout` from now, or as soon as `check_free` fails.
    pub fn new(timeout: Duration, check_free: &'a dyn Fn() -> Result<(), Objection>) -> Self {
        Self { deadline: Instant::now() + timeout, timeout, check_free }
    }

    pub fn check(&self) -> Result<(), Stop> {
        match (self.check_free)() {
            Err(objection) => Err(Stop::NotTried(objection)),
            Ok(()) if Instant::now() < self.deadline => Ok(()),
            Ok(()) => Err(anyhow!("there was no answer in {:?}", self.timeout).into()),
        }
    }
}

pub struct Process {
    child: Child,
    lines: Receiver<String>,
    errors: File,
}

impl Process {
    pub fn start(command: &mut Command, input: Stdio) -> Result<Self> {
        let errors = tempfile::tempfile()?;
        Ok(Self::watch(spawn(command, input, &errors)?, errors))
    }

    /// Starts the first process of a new PID namespace, so that whatever it starts ends with it.
    pub fn in_new_pid_namespace(command: &mut Command) -> Result<Self> {
        let (errors, our_namespace) = (tempfile::tempfile()?, File::open("/proc/self/ns/pid")?);
        // SAFETY: this changes only the namespace of this thread's next children.
        unsafe { unshare_unsafe(UnshareFlags::NEWPID) }.context("cannot make a PID namespace")?;
        let child = spawn(command, Stdio::piped(), &errors);
        // This thread cannot start another thread until its children are in its own namespace
        // again.
        move_into_link_name_space(our_namespace.as_fd(), Some(LinkNameSpaceType::ProcessID))
            .context("cannot return to this process's PID namespace")?;
        Ok(Self::watch(child?, errors))
    }

    fn watch(mut child: Child, errors: File) -> Self {
        let (sender, lines) = mpsc::channel();
        if let Some(output) = child.stdout.take() {
            thread::spawn(move || {
                let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
                lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into()))
            });
        }
        Self { child, lines, errors }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes the line that the process is waiting for before it goes on.
    pub fn release(&mut self) -> Result<()> {
        let input = self.child.stdin.as_mut().context("it has no input")?;
        input.write_all(b"\n").context("the container's process ended early")
    }

    /// The next line of its output, or `None` once it has exited with success. If it fails, the
    /// error has the last line of its standard error.
    pub fn next_line(&mut self, limits: &Limits) -> Result<Option<String>, Stop> {
        loop {
            match self.lines.recv_timeout(POLL) {
                Ok(line) if Instant::now() < limits.deadline => return Ok(Some(line)),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => match self.child.try_wait()? {
                    Some(status) if status.success() => return Ok(None),
                    Some(status) => {
                        return Err(anyhow!("{} ({status})", self.last_error_line()).into());
                    }
                    None => thread::sleep(POLL / 10),
                },
            }
            limits.check()?;
        }
    }

    fn last_error_line(&mut self) -> String {
        let mut bytes = Vec::new();
        drop(self.errors.rewind().and_then(|()| self.errors.read_to_end(&mut bytes)));
        let text = String::from_utf8_lossy(&bytes);
        bounded::message(text.trim().lines().next_back().unwrap_or("its process ended"))
    }
}

/// Starts a process in a group of its own. Otherwise Ctrl-C would kill it, and that would read as a
/// failed check.
fn spawn(command: &mut Command, input: Stdio, errors: &File) -> Result<Child> {
    command.env_clear().process_group(0);
    let child = command.stdin(input).stdout(Stdio::piped()).stderr(errors.try_clone()?).spawn();
    child.with_context(|| format!("cannot run {}", command.get_program().display()))
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        let deadline = Instant::now() + KILL_DEADLINE;
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                return warn(&format!(" process {} is stuck in the kernel", self.id()));
            }
            thread::sleep(POLL / 10);
        }
    }
}
