//! One NVML process, as its parent sees it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use polydra_model::pci::Address;

use super::protocol::{Message, Reply, ReportResult, Request};
use super::{Call, Failure};
use crate::common::Shared;

const ENDED: &str = "the NVML process crashed or was stopped";

pub struct Process {
    child: Child,
    pub connection: Arc<Connection>,
}

/// The socket to a process. It is kept apart from the process, so that another thread can kill that
/// while a request waits.
pub struct Connection {
    socket: UnixStream,
    answers: Mutex<Answers>,
    /// Keeps concurrent requests from being interleaved on the socket.
    writing: Mutex<()>,
    last_id: AtomicU64,
    /// Those who wait for a reply, by the ID of their call.
    callers: Shared<BTreeMap<u64, Sender<Reply>>>,
}

struct Answers {
    receiver: Receiver<ReportResult>,
    /// Whether the last request for a report has yet to be answered.
    is_one_due: bool,
}

impl Process {
    pub fn spawn(
        mut command: Command,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let ((answer, answers), lines) =
            (mpsc::channel(), BufReader::new(ours.try_clone()?).lines());
        let connection = Connection {
            socket: ours,
            answers: Mutex::new(Answers { receiver: answers, is_one_due: false }),
            writing: Mutex::default(),
            last_id: AtomicU64::default(),
            callers: Shared::default(),
        };
        let callers = connection.callers.clone();
        thread::Builder::new().spawn(move || {
            for message in lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
                match message {
                    Message::Answer(given) => drop(answer.send(given)),
                    Message::Reply { id, result } => {
                        drop(callers.lock().remove(&id).map(|caller| caller.send(result)));
                    }
                    event => on_event(event),
                }
            }
            callers.lock().clear();
        })?;
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        Ok(Self { child, connection: Arc::new(connection) })
    }

    /// Kills the process, and returns the thread that waits for its end, since it may be stuck in
    /// the kernel.
    pub fn kill(mut self) -> Option<JoinHandle<()>> {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.connection.socket.shutdown(Shutdown::Both);
        thread::Builder::new().spawn(move || drop(self.child.wait())).ok()
    }
}

impl Connection {
    fn send(&self, request: &Request) -> Result<(), RecvTimeoutError> {
        let _turn = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let line = format!("{}\n", serde_json::json!(request));
        (&self.socket).write_all(line.as_bytes()).map_err(|_| RecvTimeoutError::Disconnected)
    }

    pub fn call(&self, gpu: Address, call: Call, within: Duration) -> Reply {
        let (id, (caller, reply)) = (self.last_id.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        self.callers.lock().insert(id, caller);
        let asked = self.send(&Request::Call { id, bus_id: gpu.to_string(), call, within });
        let reply = asked.and_then(|()| reply.recv_timeout(within));
        self.callers.lock().remove(&id);
        reply.map_err(|error| {
            Failure::Unanswered(match error {
                RecvTimeoutError::Timeout => silent(within),
                RecvTimeoutError::Disconnected => ENDED.into(),
            })
        })?
    }

    /// Asks for a report. Returns `None` if the process lives and no GPU has answered in time, and
    /// it can then be asked again.
    pub fn ask(&self, timeout: Duration) -> Option<ReportResult> {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let asked = if answers.is_one_due { Ok(()) } else { self.send(&Request::Report) };
        let answer = asked.and_then(|()| answers.receiver.recv_timeout(timeout));
        answers.is_one_due = answer.is_err();
        match answer {
            Ok(Ok(report)) if report.hung > 0 && report.gpus.is_empty() => None,
            Ok(answer) => Some(answer),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(ENDED.into())),
        }
    }
}

pub fn silent(timeout: Duration) -> String {
    format!("NVML did not answer within {} s", timeout.as_secs())
}
