//! What must be true of a node once its pods have gone.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use polydra_sim::nvidia::mps::{self, ComputeMode};
use polydra_sim::nvidia::{self, Modes};

use crate::api::CLASSES;
use crate::hosts::{FUNCTIONS, Host, SHARES, Server, Splits, Use, name_of};
use crate::report::{Broken, say};
use crate::workload::{Ask, CLASS, Workload};
use crate::{Run, observer, resets, within};

pub fn check(workload: &Workload, host: &Host) {
    let Workload { run, round, .. } = workload;
    if !check_empty(run, host) {
        return;
    }
    if host.has_other_vendors() {
        let on_dra = matches!(round.servers(host), [_, Server::Dra]);
        let expected = if on_dra { host.amd_buses.len() } else { 0 };
        if let Err(error) = within(run.patience, || class_has_free(run, expected)) {
            run.report.find(Broken::WrongClass, format!("{error:#}"));
        }
    }
    // The files say that nothing is held. A pod that gets all of the node shows it.
    let ask = match round.servers(host) {
        [_, Server::Dra] => Ask::Everything,
        _ => Ask::Old(
            host.gpus.len() - host.count(Use::Mps) + host.count(Use::Shared) * (SHARES - 1),
        ),
    };
    let calm_since = &OnceLock::from(Instant::now());
    Workload { run, round, calm_since }.keep(host, "last", &ask, || Duration::ZERO);
    if !ask.is_claim() && host.has_other_vendors() {
        for ask in [Ask::OldAmd(host.amd_hardware().len()), Ask::OldChip] {
            Workload { run, round, calm_since }.keep(host, "last", &ask, || Duration::ZERO);
        }
    }
    let resets: usize = resets::counts(host).values().sum();
    say!("{} is at rest, after {resets} resets of its GPUs so far", host.name);
}

/// Reports a leak, and returns whether there was none.
pub fn check_empty(run: &Run, host: &Host) -> bool {
    let report = |error: &anyhow::Error| {
        run.report.find(Broken::Leaked, format!("{}: {error:#}", host.name))
    };
    within(run.patience, || is_empty(host)).inspect_err(report).is_ok()
}

fn class_has_free(run: &Run, expected: usize) -> Result<()> {
    let class = run.api.get(&format!("{CLASSES}/{CLASS}"))?;
    let counts = ["/status/matching", "/status/free"].map(|field| class.pointer(field).cloned());
    let is_right = counts.iter().all(|count| *count == Some(expected.into()));
    ensure!(
        is_right,
        "the class should have {expected} matching and free devices, and says {counts:?}"
    );
    Ok(())
}

fn is_empty(host: &Host) -> Result<()> {
    let files = [host.records()?, host.cdi_files()?, host.amd_journal()?, host.limit_accounts()?];
    let files = [files.concat(), host.unfinished_resets()?].concat();
    let mut left: Vec<_> = files.iter().map(|path| name_of(path)).collect();
    left.extend(observer::holders(host)?.into_iter().map(|holder| holder.pod));
    for gpu in host.hardware() {
        let modes = nvidia::modes(&host.tree(), gpu.bus)?;
        if modes != Modes::default() {
            left.push(format!("GPU {} in {modes:?}", gpu.minor));
        }
        let mode = mps::compute_mode(&host.tree(), gpu.bus);
        if mode != ComputeMode::Default {
            left.push(format!("GPU {} in compute mode {mode:?}", gpu.minor));
        }
    }
    left.extend(mps::processes(&host.tree()).concat().iter().map(|_| "a process of MPS".into()));
    let at_rest = Splits { amd_mode: "spx".into(), functions: FUNCTIONS };
    left.extend(host.splits()?.filter(|splits| *splits != at_rest).map(|odd| format!("{odd:?}")));
    ensure!(left.is_empty(), "with no pod, there is still {}", left.join(", "));
    Ok(())
}
