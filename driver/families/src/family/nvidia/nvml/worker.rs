//! One GPU's threads in the child process.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use polydra_model::pci::Address;
use serde_json::{Value, json};

use super::protocol::Parent;
use super::query::query;
use super::{Call, Failure, Gpu, Message, measure, partition, raw, raw_limits};

const EVENT_WAIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);
/// More than a GPU has instances.
const MOST_WAITING_READINGS: usize = 16;

pub struct Job {
    pub id: u64,
    pub call: Call,
    /// After this its caller has given up, and no longer holds the GPU's lock.
    pub deadline: Instant,
}

/// One GPU. NVML is asked for it by its bus ID if it has one here, and otherwise by its index.
#[derive(Clone)]
pub struct Which {
    pub index: u32,
    pub bus_id: Option<String>,
}

impl Which {
    fn open<'a>(&self, nvml: &'a Nvml) -> Result<Device<'a>, NvmlError> {
        match &self.bus_id {
            Some(bus_id) => nvml.device_by_pci_bus_id(bus_id.as_str()),
            None => nvml.device_by_index(self.index),
        }
    }
}

enum Task {
    Report,
    Job(Job),
}

/// Takes a GPU's calls. Changes queue with its reports, so that none is seen half done. Readings
/// have a thread of their own, so that they hold up neither.
pub struct CallQueue {
    address: Arc<OnceLock<Address>>,
    tasks: Sender<Task>,
    readings: SyncSender<Job>,
}

impl CallQueue {
    pub fn serves(&self, address: Address) -> bool {
        self.address.get() == Some(&address)
    }

    /// Returns whether it took the job.
    pub fn take(&self, job: Job) -> bool {
        match job.call {
            Call::Measure { .. } => self.readings.try_send(job).is_ok(),
            _ => self.tasks.send(Task::Job(job)).is_ok(),
        }
    }
}

/// Takes a GPU's reports.
pub struct Worker {
    pub index: u32,
    tasks: Sender<Task>,
    pub answers: Receiver<Result<Gpu, NvmlError>>,
    pub is_busy: bool,
}

impl Worker {
    pub fn start(nvml: &'static Nvml, which: Which, parent: Parent) -> (Self, CallQueue) {
        let ((tasks, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        let (readings, wanted) = mpsc::sync_channel(MOST_WAITING_READINGS);
        let queue = CallQueue { address: Arc::default(), tasks: tasks.clone(), readings };
        let (address, reader) = (queue.address.clone(), parent.clone());
        let (index, to_read) = (which.index, which.clone());
        thread::spawn(move || wanted.iter().for_each(|job| run(nvml, &to_read, &job, &reader)));
        thread::spawn(move || {
            let mut is_watched = false;
            let mut report = || {
                let device = which.open(nvml)?;
                let mut gpu = Gpu { index, ..query(&device)? };
                if let Some(gpu_address) = gpu.address() {
                    address.get_or_init(|| gpu_address);
                }
                if !is_watched {
                    let watching = watch(device, gpu.bus_id.clone(), parent.clone());
                    is_watched = gpu.fact("XID events", watching).is_some();
                }
                Ok(gpu)
            };
            for task in asked {
                match task {
                    Task::Report => drop(answer.send(report())),
                    Task::Job(job) => run(nvml, &which, &job, &parent),
                }
            }
        });
        (Self { index, tasks, answers, is_busy: false }, queue)
    }

    /// Asks for a report, and returns whether the worker took the request. A late answer to an
    /// earlier request is stale, and is dropped.
    pub fn ask(&mut self) -> bool {
        (!self.is_busy || self.answers.try_recv().is_ok()) && self.tasks.send(Task::Report).is_ok()
    }
}

fn run(nvml: &Nvml, which: &Which, job: &Job, parent: &Parent) {
    if Instant::now() > job.deadline {
        return;
    }
    let result = which.open(nvml).and_then(|gpu| match &job.call {
        Call::Measure { instance, sees_all_processes } => {
            measure::measure(&gpu, *instance, *sees_all_processes).map(|reading| json!(reading))
        }
        Call::Inspect => partition::inspect(&gpu).map(|state| json!(state)),
        Call::Change(change) => partition::change(&gpu, change).map(|()| Value::Null),
        Call::SetComputeMode { mode, only_from } => {
            partition::set_compute_mode(gpu, *mode, *only_from).map(Value::Bool)
        }
        Call::SetMemoryLimit { cgroup, bytes } => {
            raw_limits::set(&gpu, cgroup, *bytes).map(Value::Bool)
        }
        Call::Persist => raw_limits::persist(gpu).map(|()| Value::Null),
        Call::ReadMemoryLimit { cgroup } => raw_limits::read(&gpu, cgroup).map(|read| json!(read)),
    });
    let result = result.map_err(|error| match error {
        NvmlError::InUse => Failure::InUse,
        error => Failure::Refused(format!("NVML says: {error}")),
    });
    drop(parent.tell(&Message::Reply { id: job.id, result }));
}

fn watch(device: Device<'static>, bus_id: String, parent: Parent) -> Result<(), NvmlError> {
    let nvml = device.nvml();
    let events = device
        .register_events(EventTypes::CRITICAL_XID_ERROR, nvml.create_event_set()?)
        .map_err(|failure| failure.error)?;
    thread::spawn(move || {
        loop {
            match raw::next_xid(&device, &events, EVENT_WAIT) {
                Ok(raw::Xid { number, other_gpu, gpu_instance }) => {
                    let named = other_gpu.map_or_else(
                        || Ok(bus_id.clone()),
                        |gpu| gpu.pci_info().map(|pci| pci.bus_id),
                    );
                    let xid = named.map(|bus_id| Message::Xid { bus_id, gpu_instance, number });
                    drop(parent.tell(&xid.unwrap_or(Message::WaitFailed)));
                }
                Err(NvmlError::Timeout) => {}
                Err(_) => {
                    drop(parent.tell(&Message::WaitFailed));
                    thread::sleep(PAUSE_AFTER_ERROR);
                }
            }
        }
    });
    Ok(())
}
