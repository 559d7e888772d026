//! Starts, asks and kills the NVML process.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use polydra_model::HostError;
use polydra_model::pci::Address;

use super::{Answer, CHILD_ARGUMENT, Report};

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
    socket: Arc<UnixStream>,
    target: Target,
    started: Instant,
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, state: Mutex::default() }
    }

    pub fn report(&self, target: &Target) -> Result<Report, HostError> {
        let (socket, started) = self.connect(target)?;
        let answer = ask(&socket).unwrap_or_else(|error| {
            Err(match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                    format!("NVML did not answer within {} s", self.timeout.as_secs())
                }
                _ => "the NVML process crashed or was stopped".into(),
            })
        });
        let is_whole = |report: &Report| {
            target.gpus.iter().all(|gpu| report.lists(*gpu))
                && !report.gpus.iter().any(|gpu| gpu.fault.is_some())
        };
        if !answer.as_ref().is_ok_and(|report| is_whole(report) || started.elapsed() < RESCAN_AFTER)
        {
            self.stop();
        }
        answer.map_err(HostError::new)
    }

    pub fn stop(&self) {
        let mut state = self.state();
        if let Some(Process { mut child, socket, .. }) = state.running.take() {
            // Both fail only if the process is gone already.
            let _ = child.kill();
            let _ = socket.shutdown(Shutdown::Both);
            state.reaper = thread::Builder::new().spawn(move || drop(child.wait())).ok();
        }
    }

    fn connect(&self, target: &Target) -> Result<(Arc<UnixStream>, Instant), HostError> {
        if let Some(process) =
            self.state().running.as_ref().filter(|process| process.target == *target)
        {
            return Ok((process.socket.clone(), process.started));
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
            .spawn(target)
            .map_err(|cause| HostError::new(format!("cannot start the NVML process: {cause}")))?;
        let connection = (process.socket.clone(), process.started);
        self.state().running = Some(process);
        Ok(connection)
    }

    fn spawn(&self, target: &Target) -> io::Result<Process> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(self.timeout))?;
        let child = Command::new("/proc/self/exe")
            .arg(CHILD_ARGUMENT)
            .arg(&target.library)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Process {
            child,
            socket: Arc::new(ours),
            target: target.clone(),
            started: Instant::now(),
        })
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

fn ask(mut socket: &UnixStream) -> io::Result<Answer> {
    socket.write_all(b"?")?;
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
