//! One NVML process, as its parent sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Answer, Message};

pub struct Process {
    child: Child,
    pub line: Arc<Line>,
}

/// Apart from its process, so that a question can be cut short.
pub struct Line {
    socket: UnixStream,
    answers: Mutex<Receiver<Answer>>,
}

impl Process {
    pub fn spawn(
        mut command: Command,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> io::Result<Self> {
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
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
        Ok(Self { child, line: Arc::new(Line { socket: ours, answers: Mutex::new(answers) }) })
    }

    /// Returns the thread that waits for it, since it may be stuck in the kernel.
    pub fn kill(mut self) -> Option<JoinHandle<()>> {
        // Both fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.line.socket.shutdown(Shutdown::Both);
        thread::Builder::new().spawn(move || drop(self.child.wait())).ok()
    }
}

impl Line {
    pub fn ask(&self, timeout: Duration) -> Answer {
        let asked = (&self.socket).write_all(b"?").map_err(|_| RecvTimeoutError::Disconnected);
        let answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let silent = || format!("NVML did not answer within {} s", timeout.as_secs());
        match asked.and_then(|()| answers.recv_timeout(timeout)) {
            Ok(Ok(report)) if report.hung > 0 && report.gpus.is_empty() => Err(silent()),
            Ok(answer) => answer,
            Err(RecvTimeoutError::Timeout) => Err(silent()),
            Err(RecvTimeoutError::Disconnected) => {
                Err("the NVML process crashed or was stopped".into())
            }
        }
    }
}
