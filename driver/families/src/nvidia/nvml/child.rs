//! The child process, which alone calls NVML. Each GPU has threads of its own, so that one that
//! hangs costs no other.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::InitFlags;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use polydra_model::describe;

use super::query::query;
use super::{Answer, CHILD_ARGUMENT, Gpu, Message, Report, raw};

const EVENT_WAIT: Duration = Duration::from_secs(30);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);

/// Its arguments are the library, and how many milliseconds to wait for a GPU.
pub fn run_as_child() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|first| first == CHILD_ARGUMENT)?;
    let (library, patience) = (args.next()?, args.next()?.to_str()?.parse().ok()?);
    let served = serve(&library, Duration::from_millis(patience));
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[derive(Clone)]
struct Parent(Arc<Mutex<UnixStream>>);

impl Parent {
    fn tell(&self, message: &Message) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line)
    }
}

fn serve(library: &OsStr, patience: Duration) -> io::Result<()> {
    let mut questions = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let parent = Parent(Arc::new(Mutex::new(questions.try_clone()?)));
    let mut workers = start(library, &parent);
    while questions.read(&mut [0])? != 0 {
        let answer: Answer = workers
            .as_mut()
            .map(|(workers, cuda_version)| Report {
                cuda_version: *cuda_version,
                ..report(workers, patience)
            })
            .map_err(|error| error.clone());
        parent.tell(&Message::Answer(answer))?;
    }
    Ok(())
}

/// With the CUDA version. NVML looks for GPUs only now.
fn start(library: &OsStr, parent: &Parent) -> Result<(Vec<Worker>, Option<i32>), String> {
    let nvml = Nvml::builder().lib_path(library).flags(InitFlags::NO_GPUS).init();
    let nvml: &Nvml = Box::leak(Box::new(
        nvml.map_err(|error| format!("NVML did not start: {}", describe(&error)))?,
    ));
    let count = nvml.device_count().map_err(|error| format!("NVML cannot count GPUs: {error}"))?;
    let workers = (0..count).map(|index| Worker::start(nvml, index, parent.clone())).collect();
    Ok((workers, nvml.sys_cuda_driver_version().ok()))
}

fn report(workers: &mut [Worker], patience: Duration) -> Report {
    let deadline = Instant::now() + patience;
    let waits: Vec<_> = workers.iter_mut().map(Worker::ask).collect();
    let mut report = Report::default();
    for (index, (worker, is_worth_waiting)) in workers.iter_mut().zip(waits).enumerate() {
        let left = if is_worth_waiting {
            deadline.saturating_duration_since(Instant::now())
        } else {
            Duration::ZERO
        };
        let answer = worker.answers.recv_timeout(left);
        worker.is_busy = answer.is_err();
        match answer {
            Ok(Ok(gpu)) => report.gpus.push(gpu),
            Ok(Err(error)) => report.errors.push(format!("NVML cannot open GPU {index}: {error}")),
            Err(_) => report.errors.push(format!("NVML does not answer for GPU {index}")),
        }
    }
    report.hung = workers.iter().filter(|worker| worker.is_busy).count();
    report
}

struct Worker {
    questions: Sender<()>,
    answers: Receiver<Result<Gpu, NvmlError>>,
    is_busy: bool,
}

impl Worker {
    fn start(nvml: &'static Nvml, index: u32, parent: Parent) -> Self {
        let ((questions, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let mut is_watched = false;
            for () in asked {
                drop(answer.send(nvml.device_by_index(index).and_then(|device| {
                    let mut gpu = Gpu { index, ..query(&device)? };
                    if !is_watched {
                        is_watched = gpu
                            .fact("XID events", watch(&device, gpu.bus_id.clone(), parent.clone()))
                            .is_some();
                    }
                    Ok(gpu)
                })));
            }
        });
        Self { questions, answers, is_busy: false }
    }

    /// Returns whether it took the question. A late answer to an earlier one is stale.
    fn ask(&mut self) -> bool {
        (!self.is_busy || self.answers.try_recv().is_ok()) && self.questions.send(()).is_ok()
    }
}

fn watch(device: &Device<'static>, bus_id: String, parent: Parent) -> Result<(), NvmlError> {
    let nvml = device.nvml();
    let events = device
        .register_events(EventTypes::CRITICAL_XID_ERROR, nvml.create_event_set()?)
        .map_err(|failure| failure.error)?;
    thread::spawn(move || {
        loop {
            match raw::next_xid(nvml, &events, EVENT_WAIT) {
                Ok((number, gpu_instance)) => drop(parent.tell(&Message::Xid {
                    bus_id: bus_id.clone(),
                    gpu_instance,
                    number,
                })),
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
