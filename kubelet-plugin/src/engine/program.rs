//! Waits for a program that may be stuck in a kernel driver, for a limited time.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_OUTPUT_BYTES: u64 = 512;

pub enum Outcome {
    /// `output` is the start of what the program wrote to its standard output and error.
    Ended { status: ExitStatus, output: String },
    /// The time is up. The caller chooses whether to kill the program, and must wait for it.
    StillRunning(Child),
}

/// The output goes to a file, which unlike a pipe can block neither side.
pub fn run_within(command: &mut Command, time: Duration) -> io::Result<Outcome> {
    let mut file = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
    let mut child = command.stdout(file.try_clone()?).stderr(file.try_clone()?).spawn()?;
    let deadline = Instant::now() + time;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            let mut output = Vec::new();
            file.rewind()?;
            file.take(MAX_OUTPUT_BYTES).read_to_end(&mut output)?;
            return Ok(Outcome::Ended { status, output: String::from_utf8_lossy(&output).into() });
        }
        sleep(POLL_INTERVAL);
    }
    Ok(Outcome::StillRunning(child))
}
