//! Runs a family's steps of a reset in child processes.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use polydra_model::{Host, HostError, ResetSteps};

use crate::engine::closing::wait_until;
use crate::engine::device_steps::Steps;

/// The steps of one reset, which must all end by one time.
pub struct TimedSteps<'a> {
    pub host: &'a Host,
    pub lock: &'a File,
    pub end: Instant,
}

impl TimedSteps<'_> {
    fn next(&self) -> Steps<'_> {
        let limit = self.end.saturating_duration_since(Instant::now());
        Steps { host: self.host, lock: self.lock, limit }
    }
}

fn of_host(cause: impl ToString) -> HostError {
    HostError::new(cause.to_string())
}

impl ResetSteps for TimedSteps<'_> {
    fn run(&self, mut command: Command) -> Result<(), HostError> {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let what = format!("reset it with {}", program.display());
        self.next().take(&mut command, what).map(drop).map_err(of_host)
    }

    fn write(&self, file: &Path, value: &str) -> Result<(), HostError> {
        self.next().write(file, value, format!("write to {}", file.display())).map_err(of_host)
    }

    fn read(&self, file: &Path) -> Result<String, HostError> {
        self.next().read(file, format!("read {}", file.display())).map_err(of_host)
    }

    fn wait_until(&self, has_ended: &dyn Fn() -> bool) -> Result<(), HostError> {
        let is_in_time = wait_until(self.next().limit, has_ended);
        is_in_time.then_some(()).ok_or_else(|| of_host("its driver has not finished in time"))
    }
}
