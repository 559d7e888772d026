//! `polydra accept`: runs the admin's own Job on each implementation of a class, stores each result
//! as an AcceptanceRun, and shows the results beside a baseline. A run passes only if its figures
//! are within the class's bounds.
//!
//! ```text
//! class, Job ─► trial ─► execute ─► bounds ─► AcceptanceRun ─► report
//!                 └─► settings ─► compare ─┴──────────────────────┘
//! ```
//!
//! Every check that can refuse does so before the first Job starts, since a Job may take hours.

mod args;
mod bounds;
mod compare;
mod execute;
mod figures;
mod observed;
mod progress;
mod report;
mod settings;
mod standing;
mod stored;
#[cfg(test)]
mod tests;
mod trial;

use anyhow::{Result, bail, ensure};
use polydra_api::acceptance::RunSpec;
use polydra_api::classes::{Implementation, Spec, Stage};

pub use args::Args;
use bounds::{Baseline, judge};
pub use standing::judged_now;
use standing::{first_validated, possible_baselines};
pub use stored::{Run, Store, newest_first};
use trial::Trial;

use crate::catalog::Cluster;
use crate::terminal::{note, tell};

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
    let passed = possible_baselines(&class, &history);
    let stored_baselines = match baseline_name {
        Some(name) if !runs_baseline => compare::baselines(&class, &passed, name)?,
        _ => Vec::new(),
    };

    // Bounds that the class sets against the baseline hold even with --no-baseline.
    let reference = baseline_name.or(class.acceptance.as_ref().and(first_validated(&class)));
    let judge_after = |earlier: &[Run], run: &mut RunSpec| {
        let fresh = earlier.first().filter(|_| runs_baseline);
        let baseline = match reference {
            Some(name) if name != run.implementation => {
                compare::alike(fresh.into_iter().chain(stored_baselines.iter().copied()), run)
            }
            _ => Baseline::NotNeeded,
        };
        judge(run, class.acceptance.as_ref(), baseline);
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
            let mut result = execute::execute(&cluster, trial, args.timeout, &prefix).await?;
            judge_after(&runs, &mut result);
            let run = store.add(result).await?;
            tell(&format!("{prefix}: {:?}, stored as acceptancerun/{}", run.spec.result, run.name));
            runs.push(run);
        }
    } else {
        let names = chosen.iter().map(|implementation| implementation.name.as_str());
        let others = names.filter(|name| stored_baselines.is_empty() || !is_baseline(name));
        let latest = |name: &str| history.iter().find(|run| run.spec.implementation == name);
        for stored in others.filter_map(latest) {
            let mut run = stored.clone();
            judge_after(&[], &mut run.spec);
            let (then, now) = (stored.spec.result, run.spec.result);
            if then != now {
                let name = &run.name;
                note(&[format!("{name} is stored as {then:?}, and is {now:?} as judged now")]);
            }
            runs.push(run);
        }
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
    args.baseline.as_deref().or(first_validated(class)).filter(|_| !args.no_baseline)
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
