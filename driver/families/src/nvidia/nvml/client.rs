//! Starts, asks and kills the NVML process.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use polydra_model::HostError;
use polydra_model::pci::Address;

use super::{Answer, CHILD_ARGUMENT, Message, Report};

/// NVML looks for GPUs only when it starts, and a start is slow. So it is restarted for a GPU that
/// it misses, but no more often than this.
const RESCAN_AFTER: Duration = Duration::from_secs(60);
/// The last process to close a GPU waits while the kernel shuts it down.
const EXIT_GRACE: Duration = Duration::from_secs(20);

/// What a process was started for. When this changes, so must the process.
#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    pub library: PathBuf,
    pub gpus: Vec<Address>,
}

pub struct Client {
    timeout: Duration,
    /// Never locked across a call to NVML, so that `stop` can cut one short.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Option<Process>,
    /// Waits for the last killed process, which may be stuck in the kernel.
    reaper: Option<JoinHandle<()>>,
}

struct Process {
    child: Child,
    line: Arc<Line>,
    target: Target,
}

struct Line {
    socket: UnixStream,
    answers: Mutex<Receiver<Answer>>,
    opened: Instant,
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, state: Mutex::default() }
    }

    /// `on_event` gets the messages of a process that this call starts, other than its answers.
    pub fn report(
        &self,
        target: &Target,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> Result<Report, HostError> {
        let line = self.connect(target, on_event)?;
        let silent = || format!("NVML did not answer within {} s", self.timeout.as_secs());
        let answer = match line.ask(self.timeout) {
            Ok(Ok(report)) if report.hung > 0 && report.gpus.is_empty() => Err(silent()),
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => Err(silent()),
            Err(RecvTimeoutError::Disconnected) => {
                Err("the NVML process crashed or was stopped".into())
            }
        };
        let is_whole = |report: &Report| {
            target.gpus.iter().all(|gpu| report.lists(*gpu))
                && !report.gpus.iter().any(|gpu| gpu.fault.is_some())
        };
        // A process that is stuck on one GPU may never end, and no other could then serve the rest.
        let keeps = |report: &Report| {
            is_whole(report) || report.hung > 0 || line.opened.elapsed() < RESCAN_AFTER
        };
        if !answer.as_ref().is_ok_and(keeps) {
            self.stop();
        }
        answer.map_err(HostError::new)
    }

    pub fn stop(&self) {
        let mut state = self.state();
        if let Some(Process { mut child, line, .. }) = state.running.take() {
            // Both fail only if the process is gone already.
            let _ = child.kill();
            let _ = line.socket.shutdown(Shutdown::Both);
            state.reaper = thread::Builder::new().spawn(move || drop(child.wait())).ok();
        }
    }

    fn connect(
        &self,
        target: &Target,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> Result<Arc<Line>, HostError> {
        if let Some(process) =
            self.state().running.as_ref().filter(|process| process.target == *target)
        {
            return Ok(process.line.clone());
        }
        self.stop();
        let deadline = Instant::now() + EXIT_GRACE;
        while self.state().reaper.as_ref().is_some_and(|reaper| !reaper.is_finished()) {
            if Instant::now() > deadline {
                return Err(HostError::new(
                    "the last NVML process is stuck in the kernel; no other starts until it ends",
                ));
            }
            thread::sleep(Duration::from_millis(5));
        }
        let process = self
            .spawn(target, on_event)
            .map_err(|cause| HostError::new(format!("cannot start the NVML process: {cause}")))?;
        let line = process.line.clone();
        self.state().running = Some(process);
        Ok(line)
    }

    fn spawn(
        &self,
        target: &Target,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> io::Result<Process> {
        let (ours, theirs) = UnixStream::pair()?;
        let ((answer, answers), lines) =
            (mpsc::channel(), BufReader::new(ours.try_clone()?).lines());
        thread::Builder::new().spawn(move || {
            for message in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                match message {
                    Message::Answer(given) => drop(answer.send(given)),
                    event => on_event(event),
                }
            }
        })?;
        let child = Command::new("/proc/self/exe")
            .arg(CHILD_ARGUMENT)
            .arg(&target.library)
            .arg((self.timeout * 3 / 4).as_millis().to_string())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let line = Line { socket: ours, answers: Mutex::new(answers), opened: Instant::now() };
        Ok(Process { child, line: Arc::new(line), target: target.clone() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Line {
    fn ask(&self, timeout: Duration) -> Result<Answer, RecvTimeoutError> {
        (&self.socket).write_all(b"?").map_err(|_| RecvTimeoutError::Disconnected)?;
        self.answers.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(timeout)
    }
}
