//! The child process, which alone calls NVML. Each GPU has threads of its own, so that one that
//! hangs costs no other.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::InitFlags;
use polydra_model::describe;

use super::protocol::{CHILD_ARGUMENT, LENT, Message, Parent, ReportResult, Request};
use super::worker::{CallQueue, Job, Which, Worker};
use super::{Failure, Report, raw_limits};

/// Serves the parent, if this process was started as the NVML process. Its arguments are the
/// library, how many milliseconds to wait for a GPU, and the GPUs' bus IDs if it is not to
/// open them all.
pub fn run_as_child() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    args.next().filter(|first| first == CHILD_ARGUMENT)?;
    let (library, gpu_timeout) = (args.next()?, args.next()?.to_str()?.parse().ok()?);
    let listed = Vec::from_iter(args.map(|word| word.to_string_lossy().into_owned()));
    let served = serve(&library, &listed, Duration::from_millis(gpu_timeout));
    Some(if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(library: &OsStr, listed: &[String], gpu_timeout: Duration) -> io::Result<()> {
    let requests = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let parent = Parent(Arc::new(Mutex::new(requests.try_clone()?)));
    let mut started = start(library, listed, &parent);
    let queues =
        started.as_mut().map(|started| std::mem::take(&mut started.queues)).unwrap_or_default();
    // A report may wait for a hung GPU, which the calls to others must not.
    let ((ask, asked), reporter) = (mpsc::channel(), parent.clone());
    thread::spawn(move || {
        for () in asked {
            let answer: ReportResult = started
                .as_mut()
                .map(|started| Report {
                    cuda_version: started.cuda_version,
                    has_memory_limits: started.has_memory_limits,
                    ..report(&mut started.workers, gpu_timeout)
                })
                .map_err(|error| error.clone());
            drop(reporter.tell(&Message::Answer(answer)));
        }
    });
    for line in BufReader::new(requests).lines() {
        let Request::Call { id, bus_id, call, within } = serde_json::from_str(&line?)? else {
            ask.send(()).map_err(io::Error::other)?;
            continue;
        };
        let queue =
            queues.iter().find(|queue| bus_id.parse().is_ok_and(|address| queue.serves(address)));
        let cause = match queue {
            None => "NVML does not list it",
            Some(queue) if queue.take(Job { id, call, deadline: Instant::now() + within }) => {
                continue;
            }
            Some(_) => "NVML does not answer for it",
        };
        parent.tell(&Message::Reply { id, result: Err(Failure::Refused(cause.into())) })?;
    }
    Ok(())
}

struct Started {
    workers: Vec<Worker>,
    queues: Vec<CallQueue>,
    cuda_version: Option<i32>,
    has_memory_limits: bool,
}

/// Starts NVML and each GPU's threads. This is the only time at which NVML looks for GPUs.
fn start(library: &OsStr, listed: &[String], parent: &Parent) -> Result<Started, String> {
    let mut flags = InitFlags::NO_GPUS;
    // Without this flag NVML opens every GPU as it starts. With it, each is opened when asked for.
    flags.set(InitFlags::NO_ATTACH, !listed.is_empty());
    let nvml = Nvml::builder().lib_path(library).flags(flags).init();
    let nvml: &Nvml = Box::leak(Box::new(
        nvml.map_err(|error| format!("NVML did not start: {}", describe(&error)))?,
    ));
    let gpus = if listed.is_empty() {
        let count =
            nvml.device_count().map_err(|error| format!("NVML cannot count GPUs: {error}"))?;
        Vec::from_iter((0..count).map(|index| Which { index, bus_id: None }))
    } else {
        let kept = (0..).zip(listed).filter(|(_, word)| *word != LENT);
        kept.map(|(index, bus_id)| Which { index, bus_id: Some(bus_id.clone()) }).collect()
    };
    let (workers, queues) =
        gpus.into_iter().map(|gpu| Worker::start(nvml, gpu, parent.clone())).unzip();
    let cuda_version = nvml.sys_cuda_driver_version().ok();
    Ok(Started { workers, queues, cuda_version, has_memory_limits: raw_limits::load(library) })
}

fn report(workers: &mut [Worker], gpu_timeout: Duration) -> Report {
    let deadline = Instant::now() + gpu_timeout;
    let waits: Vec<_> = workers.iter_mut().map(Worker::ask).collect();
    let mut report = Report::default();
    for (worker, is_worth_waiting) in workers.iter_mut().zip(waits) {
        let index = worker.index;
        let left = if is_worth_waiting {
            deadline.saturating_duration_since(Instant::now())
        } else {
            Duration::ZERO
        };
        let answer = worker.answers.recv_timeout(left);
        worker.is_busy = answer.is_err();
        match answer {
            Ok(Ok(gpu)) => report.gpus.push(gpu),
            Ok(Err(error)) => {
                report.errors.push(format!("NVML cannot open GPU {index}: {error}"));
                report.unopened.push((index, Some(error.into())));
            }
            Err(_) => {
                report.errors.push(format!("NVML does not answer for GPU {index}"));
                report.unopened.push((index, None));
            }
        }
    }
    report.hung = workers.iter().filter(|worker| worker.is_busy).count();
    report
}
