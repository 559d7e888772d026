//! Injects each fault, and undoes those that do not end by themselves.

mod devices;
mod disks;
mod maintenance;
mod upgrades;

use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use polydra_test_support::Wait;
use rustix::process::{Signal, pidfd_send_signal};

use crate::api::{PODS, RESOURCES, items};
use crate::hosts::{AGENT_DIR, HOSTS, Host, cluster, name_of};
use crate::plan::{Fault, Kind, Round};
use crate::report::{Broken, lock, say};
use crate::workload::{Ask, CLASS};
use crate::{Run, observer, setup, within};

/// How long a fault waits for something to hit, such as an agent that another has just killed.
const AIM: Duration = Duration::from_secs(10);
const API_ADDRESS: &str = "10.96.0.1";

/// Two faults of a kind on one node would undo each other.
static UNDER_WAY: Mutex<BTreeSet<(&str, Kind)>> = Mutex::new(BTreeSet::new());

/// A fault that has landed.
struct Hit {
    what: String,
    undo: Option<Box<dyn FnOnce() -> Result<()>>>,
}

impl Hit {
    fn of(what: impl Into<String>) -> Self {
        Self { what: what.into(), undo: None }
    }

    fn until(self, undo: impl FnOnce() -> Result<()> + 'static) -> Self {
        Self { undo: Some(Box::new(undo)), ..self }
    }
}

pub fn inject(run: &'static Run, round: &Round, fault: &Fault) {
    let &Fault { kind, host, lasts, .. } = fault;
    while !lock(&UNDER_WAY).insert((host.name, kind)) {
        sleep(Duration::from_millis(200));
    }
    let must_work = [
        Kind::Reboot,
        Kind::RestartControlPlane,
        Kind::Upgrade,
        Kind::FailedUpgrade,
        Kind::Migration,
    ];
    let limit = if must_work.contains(&kind) { run.patience } else { AIM };
    let fail = |error| run.report.find(Broken::Stuck, format!("{} {kind:?}: {error:#}", host.name));
    if fault.is_aimed {
        await_ledger_change(host);
    }
    match within(limit, || land(run, round, fault)) {
        Ok(Hit { what, undo }) => {
            run.report.land(kind);
            let span = if undo.is_some() { format!(" for {lasts:.1?}") } else { String::new() };
            say!("{} {kind:?} {what}{span}", host.name);
            if let Some(undo) = undo {
                sleep(lasts);
                undo().unwrap_or_else(fail);
            }
        }
        Err(error) if must_work.contains(&kind) => fail(error),
        Err(error) => {
            run.report.count("faults that found nothing to hit, and do not count");
            say!("{} missed {kind:?}: {error:#}", host.name);
        }
    }
    lock(&UNDER_WAY).remove(&(host.name, kind));
}

/// Waits a while for the ledger to change, which means that a prepare or a release is under way.
fn await_ledger_change(host: &Host) {
    let Ok(ledger) = host.path(&format!("{AGENT_DIR}/ledger")) else { return };
    let look = || fs::metadata(&ledger).and_then(|dir| dir.modified()).ok();
    let before = look();
    // The fault lands all the same on a node where nothing happens.
    _ = Wait::up_to(AIM).every(Duration::from_millis(2)).poll(look, |now| *now != before);
}

fn land(run: &'static Run, round: &Round, fault: &Fault) -> Result<Hit> {
    let (host, rng) = (fault.host, &mut Rng::with_seed(fault.seed));
    match fault.kind {
        Kind::KillAgent => kill(host, &pick(rng, agents(host)?, "agent")?),
        Kind::KillController => {
            let on_its_node =
                |host| Some((host, running(host, "polydra-controller", "--once").ok()?.pop()?));
            let (host, process) =
                pick(rng, HOSTS.iter().filter_map(on_its_node).collect(), "controller")?;
            kill(host, &process).map(|_| Hit::of(format!("on {}", host.name)))
        }
        Kind::KillMps => {
            let mut all = supervisors(host)?;
            for program in ["nvidia-cuda-mps-control", "nvidia-cuda-mps-server"] {
                all.extend(running(host, program, "--version")?);
            }
            kill(host, &pick(rng, all, "process of MPS")?)
        }
        Kind::KillKubelet => kill_service(host, "kubelet"),
        Kind::KillContainerd => kill_service(host, "containerd"),
        Kind::KillContainer => {
            let holder = pick(rng, observer::holders(host)?, "pod")?;
            kill(host, &holder.process).map(|_| Hit::of(holder.pod))
        }
        Kind::Reboot => {
            cluster(&["halt", host.name])?;
            devices::reboot(host)?;
            cluster(&["boot", host.name]).map(Hit::of)
        }
        Kind::CutOffApi => {
            let route = |verb| host.run(&["ip", "route", verb, "unreachable", API_ADDRESS]);
            Ok(Hit::of(route("add")?).until(unless_rebooted(host, move || route("del").map(drop))?))
        }
        Kind::RestartControlPlane => cluster(&["gates"]).map(Hit::of),
        Kind::FullDisk => disks::fill(host, rng),
        Kind::ReadOnlyDisk => disks::make_read_only(host, rng),
        Kind::DamageLedger => disks::damage_ledger(host, rng),
        Kind::DeleteCdiFiles => disks::delete_cdi_files(host, rng),
        Kind::DeleteSlices => {
            let on_node = format!("fieldSelector=spec.nodeName%3D{}", host.name);
            let count =
                items(&run.api.delete(&format!("{RESOURCES}/resourceslices?{on_node}"))?).len();
            ensure!(count > 0, "there is no slice");
            Ok(Hit::of(count.to_string()))
        }
        Kind::DeleteDeviceClass => {
            let deleted = run.api.delete(&format!("{RESOURCES}/deviceclasses/{CLASS}"))?;
            ensure!(!deleted.is_null(), "it has not been generated again yet");
            Ok(Hit::of(CLASS))
        }
        Kind::ForceDeletePod => {
            // Shares and parts have rules of their own, and are too few to be hit often by chance.
            let favourite = rng.u8(..3);
            let is_favourite = |ask: &Ask| {
                matches!(
                    (favourite, ask),
                    (0, Ask::Shares(_)) | (1, Ask::Part(_) | Ask::AmdPart(_) | Ask::Core)
                )
            };
            let mut holders = observer::holders(host)?;
            if holders.iter().any(|holder| is_favourite(&holder.ask)) {
                holders.retain(|holder| is_favourite(&holder.ask));
            }
            let pod = pick(rng, holders, "pod")?.pod;
            let deleted = run.api.delete(&format!("{PODS}/{pod}?gracePeriodSeconds=0"))?;
            ensure!(!deleted.is_null(), "{pod} is deleted already");
            Ok(Hit::of(pod))
        }
        Kind::HangDevice => devices::hang(host, rng),
        Kind::LoseDevice => devices::lose(host, rng),
        Kind::FailDevice => devices::fail(host, rng),
        Kind::ResetDevice => maintenance::reset(host, rng),
        Kind::CordonDevice => maintenance::cordon(run, host, rng),
        Kind::Upgrade => upgrades::succeed(),
        Kind::FailedUpgrade => upgrades::fail(run),
        Kind::Migration => {
            let [_, to] = round.servers(host);
            let done = setup::migrate(host, to);
            let last_line =
                |error: &anyhow::Error| error.to_string().lines().last().map(String::from);
            done.inspect_err(|error| say!("migrate: {}", last_line(error).unwrap_or_default()))?;
            Ok(Hit::of(format!("to {to:?} is done")))
        }
    }
}

fn pick<T>(rng: &mut Rng, among: Vec<T>, what: &str) -> Result<T> {
    rng.choice(among).with_context(|| format!("there is no {what}"))
}

/// Wraps an undo that is needless once the node has rebooted.
fn unless_rebooted(
    host: &'static Host,
    undo: impl FnOnce() -> Result<()> + 'static,
) -> Result<impl FnOnce() -> Result<()> + 'static> {
    let boot = host.path("/")?;
    Ok(move || {
        let is_same = || host.path("/").is_ok_and(|now| now == boot);
        if is_same() {
            undo().or_else(|error| if is_same() { Err(error) } else { Ok(()) })
        } else {
            Ok(())
        }
    })
}

/// The IDs, on the node, of the processes that run this program with no argument that starts with
/// `without`.
fn running(host: &Host, program: &str, without: &str) -> Result<Vec<String>> {
    let is_match = |line: String| {
        let mut args = line.split('\0');
        args.next().is_some_and(|first| first.rsplit('/').next() == Some(program))
            && !args.any(|arg| arg.starts_with(without))
    };
    let mut processes = host.processes()?;
    processes.retain(|process| fs::read_to_string(process.join("cmdline")).is_ok_and(is_match));
    Ok(processes.iter().map(|process| name_of(process)).collect())
}

/// The node's agent processes, of which there are two during an upgrade.
fn agents(host: &Host) -> Result<Vec<String>> {
    let (mut agents, supervisors) =
        (running(host, "polydra-node", "--nvml-child")?, supervisors(host)?);
    agents.retain(|agent| !supervisors.contains(agent));
    Ok(agents)
}

/// The process that runs the node's MPS daemons, if there is one.
fn supervisors(host: &Host) -> Result<Vec<String>> {
    let mut all = running(host, "polydra-node", "--nvml-child")?;
    let others = running(host, "polydra-node", "supervise")?;
    all.retain(|process| !others.contains(process));
    Ok(all)
}

fn kill_service(host: &Host, name: &str) -> Result<Hit> {
    kill(host, running(host, name, "--version")?.first().context("it is down already")?)
}

fn kill(host: &Host, process: &str) -> Result<Hit> {
    // A process's directory in /proc serves as a pidfd, whatever its ID is outside the node.
    pidfd_send_signal(fs::File::open(host.path(&format!("/proc/{process}"))?)?, Signal::KILL)?;
    Ok(Hit::of(""))
}
