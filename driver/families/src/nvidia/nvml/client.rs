//! Decides when an NVML process starts and ends.
//!
//! NVML looks for GPUs only when it starts, so a GPU that it misses takes a new process. The old
//! one stays until the new one has answered. With neither, XIDs would be lost, and the driver
//! would restart idle GPUs' counters, which looks like a reset and ends their faults.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use polydra_model::HostError;
use polydra_model::pci::Address;
use serde::de::DeserializeOwned;

use super::process::{Line, Process};
use super::{Answer, CHILD_ARGUMENT, Call, Failure, Message, Report};
use crate::common::Shared;

/// A start is slow, and a GPU may be lost for good. So this doubles while one stays missing.
const RESCAN_AFTER: Duration = Duration::from_secs(60);
const MOST_DOUBLINGS: u32 = 4;
/// For the old process to pass on the XIDs from before the new one listened.
const HANDOVER: Duration = Duration::from_millis(300);
/// The last process to close a GPU waits while the kernel shuts it down.
const EXIT_GRACE: Duration = Duration::from_secs(20);

/// What a process was started for. When this changes, so must the process.
#[derive(Clone, PartialEq, Eq)]
pub struct Target {
    pub library: PathBuf,
    pub gpus: Vec<Address>,
}

type Launch = Box<dyn Fn(&Target) -> Command + Send + Sync>;

pub struct Client {
    pub timeout: Duration,
    launch: Launch,
    /// Never locked across a call to NVML, so that `stop` can cut one short.
    state: Shared<State>,
}

#[derive(Default)]
struct State {
    running: Option<(Process, Target)>,
    /// It has yet to give its first answer.
    successor: Option<Process>,
    /// Of the killed processes.
    reapers: Vec<JoinHandle<()>>,
    /// When NVML last looked for GPUs, and how often it has since all were sound.
    scanned: Option<Instant>,
    rescans: u32,
}

impl State {
    fn kill(&mut self, process: Option<Process>) {
        self.reapers.extend(process.and_then(Process::kill));
    }

    fn awaits_an_exit(&mut self) -> bool {
        self.reapers.retain(|reaper| !reaper.is_finished());
        !self.reapers.is_empty()
    }

    /// Counts the rescan, if one is due.
    fn takes_rescan(&mut self, now: Instant) -> bool {
        let wait = RESCAN_AFTER * (1 << self.rescans.min(MOST_DOUBLINGS));
        let is_due = self.scanned.is_none_or(|scanned| now.duration_since(scanned) >= wait)
            && !self.awaits_an_exit();
        if is_due {
            (self.scanned, self.rescans) = (Some(now), self.rescans.saturating_add(1));
        }
        is_due
    }
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        Self::launching(timeout, move |target| {
            let mut command = Command::new("/proc/self/exe");
            let patience = (timeout * 3 / 4).as_millis().to_string();
            command.arg(CHILD_ARGUMENT).arg(&target.library).arg(patience);
            command
        })
    }

    pub(super) fn launching(
        timeout: Duration,
        launch: impl Fn(&Target) -> Command + Send + Sync + 'static,
    ) -> Self {
        Self { timeout, launch: Box::new(launch), state: Shared::default() }
    }

    /// `on_event` gets the messages of a process that this call starts, other than its answers.
    pub fn report(
        &self,
        target: &Target,
        now: Instant,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> Result<Report, HostError> {
        let answer = match self.line_to(target) {
            Some(line) => self.ask_again(&line, target, now, on_event),
            None => self.make_room(target).and_then(|()| {
                let mut state = self.state.lock();
                (state.scanned, state.rescans) = (Some(now), 0);
                drop(state);
                self.replace(target, self.timeout, on_event, |_| true)
            }),
        };
        answer.inspect_err(|_| self.stop()).map_err(HostError::new)
    }

    /// Starts no process, since the family may be paused.
    pub fn call<T: DeserializeOwned>(
        &self,
        gpu: Address,
        call: Call,
        within: Duration,
    ) -> Result<T, Failure> {
        let line = self.state.lock().running.as_ref().map(|(process, _)| process.line.clone());
        let line = line.ok_or_else(|| Failure::Refused("NVML is not running".into()))?;
        serde_json::from_value(line.call(gpu, call, within)?)
            .map_err(|error| Failure::Unanswered(format!("NVML's answer is unreadable: {error}")))
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        for process in [state.running.take().map(|(process, _)| process), state.successor.take()] {
            state.kill(process);
        }
    }

    fn line_to(&self, target: &Target) -> Option<Arc<Line>> {
        let state = self.state.lock();
        let (process, _) = state.running.as_ref().filter(|(_, own)| own == target)?;
        Some(process.line.clone())
    }

    fn ask_again(
        &self,
        line: &Line,
        target: &Target,
        now: Instant,
        on_event: impl Fn(Message) + Send + 'static,
    ) -> Answer {
        let asked = Instant::now();
        let report = line.ask(self.timeout)?;
        let sound = report.sound();
        if target.gpus.iter().all(|gpu| sound.contains(gpu))
            && report.gpus.iter().all(|gpu| gpu.fault.is_none())
        {
            self.state.lock().rescans = 0;
            return Ok(report);
        }
        // Another process would get stuck on the same GPU, and might never end.
        if report.hung > 0 || !self.state.lock().takes_rescan(now) {
            return Ok(report);
        }
        let left = self.timeout.saturating_sub(asked.elapsed());
        let is_no_worse = |new: &Report| new.sound().is_superset(&sound);
        Ok(self.replace(target, left, on_event, is_no_worse).unwrap_or(report))
    }

    /// Ends a process of another driver, and waits for those that were killed.
    fn make_room(&self, target: &Target) -> Result<(), String> {
        if self.state.lock().running.as_ref().is_some_and(|(_, own)| own.library != target.library)
        {
            self.stop();
        }
        let deadline = Instant::now() + EXIT_GRACE;
        while self.state.lock().awaits_an_exit() {
            if Instant::now() > deadline {
                let stuck =
                    "the last NVML process is stuck in the kernel; no other starts until it ends";
                return Err(stuck.into());
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Starts a process, which takes the place of the running one if its first answer is good.
    fn replace(
        &self,
        target: &Target,
        timeout: Duration,
        on_event: impl Fn(Message) + Send + 'static,
        is_good: impl Fn(&Report) -> bool,
    ) -> Answer {
        let process = Process::spawn((self.launch)(target), on_event)
            .map_err(|cause| format!("cannot start the NVML process: {cause}"))?;
        let line = process.line.clone();
        self.state.lock().successor = Some(process);
        let answer = line.ask(timeout).and_then(|report| {
            is_good(&report).then_some(report).ok_or("the new NVML process has fewer GPUs".into())
        });
        if answer.is_ok() && self.state.lock().running.is_some() {
            thread::sleep(HANDOVER);
        }
        let mut state = self.state.lock();
        let loser = match state.successor.take() {
            Some(new) if answer.is_ok() => {
                state.running.replace((new, target.clone())).map(|(old, _)| old)
            }
            failed => failed,
        };
        state.kill(loser);
        answer
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stop();
    }
}
