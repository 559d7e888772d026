//! `polydra verify`: gives each free device of this host to a container of its own, and checks it
//! from inside. It needs no cluster and no container runtime.
//!
//! ```text
//! discovery ─► holders: is it free? ─► plan: our edits ─► container ─► inspect ─► report
//!                                                  └─► limit: a second container ─┘
//! ```
//!
//! A device that is in use, or may be, is left alone.

mod container;
mod device_node;
mod holders;
mod inspect;
mod interrupt;
mod limit;
mod plan;
mod report;
mod stop;
mod trial;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use polydra_families::probe::Outcome;
use polydra_model::{Device, Family, is_within};

use crate::discover::{HostArgs, Scan};
use crate::terminal::tell;
use crate::{flags, terminal};
use holders::Holders;
use report::{Check, Findings, Report};
use trial::Trial;

#[derive(clap::Args)]
pub struct Args {
    /// Only these devices and their parts, as `polydra discover` names them [default: all]
    #[arg(value_name = "DEVICE")]
    devices: Vec<String>,

    #[command(flatten)]
    holders: holders::Args,

    /// Seconds that one device's checks may take
    #[arg(long, env = "POLYDRA_VERIFY_TIMEOUT", value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,

    #[command(flatten)]
    output: flags::Output,

    #[command(flatten)]
    host: HostArgs,
}

/// Runs this program's part in a container, if its arguments ask for one. The container's process
/// is this program twice over: first to set the container up, and then to run the checks inside it.
pub fn run_as_child() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let (role, argument) = (args.next()?, args.next()?);
    let result = match role.to_str()? {
        container::INIT_ARGUMENT => container::init(argument.as_ref()),
        inspect::ARGUMENT => inspect::run(argument.as_encoded_bytes()),
        _ => return None,
    };
    Some(result.map_or_else(
        |error| {
            tell(&format!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

pub fn run(args: &Args) -> Result<()> {
    let runtime = container::Runtime::new()?;
    let holders = Holders::new(&args.holders, &args.host.host_root)?;
    let claimed = holders.claimed()?;
    tell("discovering devices");
    // The path must be absolute, because the hook does not share this process's working directory.
    let host_root = std::path::absolute(&args.host.host_root)?;
    let journal = Some(holders.journal());
    let scan = Scan::run(&HostArgs { host_root, journal, sets_limits: true, ..args.host.clone() })?;
    let is_wanted = |name: &str| {
        args.devices.is_empty() || args.devices.iter().any(|wanted| is_within(name, wanted))
    };
    // An on-demand partition exists only while a claim has it.
    let made = scan.found.on_demand.iter().filter(|part| claimed.contains(&part.name));
    let devices: Vec<_> = scan.found.families.iter().flatten().chain(made).collect();
    let mut report = Report::of_discovery(&scan.found.problems, &devices, is_wanted);
    for name in &args.devices {
        ensure!(
            devices.iter().any(|device| is_within(&device.name, name)) || report.has(name),
            "this host has no device {name}; `polydra discover` lists them, and any problem that \
             hides one"
        );
    }
    for name in claimed.iter().filter(|name| is_wanted(name)) {
        if !devices.iter().any(|device| device.name == *name) && !report.has(name) {
            let cause = "the claim holds it, and discovery does not find it; give the agent's \
                         --config and --node-labels";
            report.add(name, Findings::of(Check::Discovery, Outcome::Failed(cause.into())));
        }
    }

    let mut sets = sets(&scan, &devices);
    sets.retain(|(_, set)| set.iter().any(|device| is_wanted(&device.name)));
    let timeout = Duration::from_secs(args.timeout);
    let trial = Trial::new(&scan, &devices, &holders, &runtime, timeout);
    interrupt::catch();
    for (index, (family, set)) in sets.iter().enumerate() {
        let names: Vec<_> = set.iter().map(|device| device.name.as_str()).collect();
        let progress = format!("[{}/{}] {}", index + 1, sets.len(), names.join(", "));
        tell(&terminal::safe(&progress));
        let findings = trial.run(*family, set);
        tell(&format!("  {}", findings.tally()));
        names.iter().for_each(|name| report.add(name, findings.clone()));
    }
    scan.families.iter().for_each(|family| family.release_driver());
    let printed = args.output.print(&report, |_| report.table());
    ensure!(!interrupt::has_come(), "interrupted");
    // The verdict comes first, since a reader that has gone away counts as success.
    report.verdict().and(printed)
}

/// The devices to give each container. Each device is alone, except where its runtime takes only
/// all of the family's devices together.
fn sets<'a>(scan: &'a Scan, devices: &[&'a Device]) -> Vec<(&'a dyn Family, Vec<&'a Device>)> {
    let mut sets = Vec::new();
    for family in scan.families.iter().map(AsRef::as_ref) {
        let members = trial::of_family(family, devices);
        if members.iter().any(|device| family.refuse_set(&[device]).is_some()) {
            sets.push((family, members));
        } else {
            sets.extend(members.into_iter().map(|device| (family, vec![device])));
        }
    }
    sets
}
