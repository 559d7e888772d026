//! `polydra accept`: runs the admin's own Job on each implementation of a class, stores each result
//! as an AcceptanceRun, and shows the results beside a baseline.
//!
//! ```text
//! class, Job ─► trial ─► execute ─► AcceptanceRun ─► report
//!                 └─► settings ─► compare ──────────────┘
//! ```
//!
//! Every check that can refuse does so before the first Job starts, since a Job may take hours.

mod args;
mod compare;
mod execute;
mod figures;
mod observed;
mod progress;
mod report;
mod settings;
mod stored;
#[cfg(test)]
mod tests;
mod trial;

use anyhow::{Result, bail, ensure};
use polydra_api::classes::{Implementation, Spec, Stage};

pub use args::Args;
use stored::Store;
use trial::Trial;

use crate::catalog::Cluster;
use crate::terminal::tell;

pub async fn run(args: &Args) -> Result<()> {
    let cluster = Cluster::new(args.cluster.connect().await?).await?;
    let class = cluster.class(&args.class).await?;
    let store = Store::new(&cluster.client);
    let history = store.all(&args.class).await?;
    let mut chosen = choose(&class, &args.implementation)?;
    let baseline_name = baseline_name(args, &class);
    let is_baseline = |implementation: &str| Some(implementation) == baseline_name;
    // If the baseline is among the chosen, it runs first.
    chosen.sort_by_key(|implementation| !is_baseline(&implementation.name));
    let runs_baseline =
        args.job.is_some() && chosen.iter().any(|implementation| is_baseline(&implementation.name));
    let stored_baselines = match baseline_name {
        Some(name) if !runs_baseline => compare::baselines(&class, &history, name)?,
        _ => Vec::new(),
    };

    let mut runs = Vec::new();
    if let Some(path) = &args.job {
        let trials = Trial::all(&cluster, args, path, &class, &chosen).await?;
        if let Some(trial) = trials.first() {
            compare::check_comparable(&stored_baselines, &trial.run)?;
            store.check_writable(&trial.run).await?;
        }
        for (trial, number) in trials.iter().zip(1..) {
            let prefix = format!("{} ({number}/{})", trial.run.implementation, trials.len());
            let result = execute::execute(&cluster, trial, args.timeout, &prefix).await?;
            let run = store.add(result).await?;
            tell(&format!("{prefix}: {:?}, stored as acceptancerun/{}", run.spec.result, run.name));
            runs.push(run);
        }
    } else {
        let names = chosen.iter().map(|implementation| implementation.name.as_str());
        let others = names.filter(|name| stored_baselines.is_empty() || !is_baseline(name));
        let latest = |name: &str| history.iter().find(|run| run.spec.implementation == name);
        runs.extend(others.filter_map(latest).cloned());
    }

    let baseline = match runs.first() {
        Some(first) if is_baseline(&first.spec.implementation) => Some(runs.remove(0)),
        first => {
            let measured = runs.iter().find(|run| compare::is_measured(run));
            compare::closest(&stored_baselines, measured.or(first)).cloned()
        }
    };
    ensure!(baseline.is_some() || !runs.is_empty(), "no run is stored; start one with --job");
    compare::conclude(baseline.as_ref(), &runs, args.output)
}

/// The implementation or stored run to compare with: the one that is named, or else the first
/// validated implementation.
fn baseline_name<'a>(args: &'a Args, class: &'a Spec) -> Option<&'a str> {
    let mut implementations = class.implementations.iter();
    let validated = implementations.find(|implementation| implementation.stage == Stage::Validated);
    let name = args.baseline.as_deref().or(validated.map(|validated| validated.name.as_str()));
    name.filter(|_| !args.no_baseline)
}

/// The implementations with these names, or with no names all that are not retired.
fn choose<'a>(class: &'a Spec, names: &[String]) -> Result<Vec<&'a Implementation>> {
    if let Some(name) = names.iter().find(|name| class.implementation(name).is_none()) {
        let known: Vec<_> = class.implementations.iter().map(|known| &*known.name).collect();
        bail!("the class has no implementation {name}; it has [{}]", known.join(", "));
    }
    let is_chosen = |implementation: &&Implementation| match names {
        [] => implementation.stage != Stage::Retired,
        names => names.contains(&implementation.name),
    };
    let chosen: Vec<_> = class.implementations.iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "the class has no canary and no validated implementation");
    Ok(chosen)
}
