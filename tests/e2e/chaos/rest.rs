//! What must be true of a node once its pods have gone.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use polydra_sim::nvidia::{self, Modes};

use crate::hosts::{Host, SHARES, Server, Use, name_of};
use crate::report::{Broken, say};
use crate::workload::{Ask, Workload};
use crate::{observer, within};

pub fn check(workload: &Workload, host: &Host) {
    let Workload { run, round, .. } = workload;
    if let Err(error) = within(run.patience, || is_empty(host)) {
        return run.report.find(Broken::Leaked, format!("{}: {error:#}", host.name));
    }
    // The files say that nothing is held. A pod that gets all of the node shows it.
    let ask = match round.servers(host) {
        [_, Server::Dra] => Ask::Everything,
        _ => Ask::Old(host.gpus.len() + host.count(Use::Shared) * (SHARES - 1)),
    };
    let calm_since = &OnceLock::from(Instant::now());
    Workload { run, round, calm_since }.keep(host, "last", &ask, || Duration::ZERO);
    say!("{} is at rest", host.name);
}

fn is_empty(host: &Host) -> Result<()> {
    let files = [host.records()?, host.cdi_files()?].concat();
    let mut left: Vec<_> = files.iter().map(|path| name_of(path)).collect();
    left.extend(observer::holders(host)?.into_iter().map(|holder| holder.pod));
    for gpu in host.hardware() {
        let modes = nvidia::modes(&host.tree(), gpu.bus)?;
        if modes != Modes::default() {
            left.push(format!("GPU {} in {modes:?}", gpu.minor));
        }
    }
    ensure!(left.is_empty(), "with no pod, there is still {}", left.join(", "));
    Ok(())
}
