//! `polydra accept`: the admin's own Job on each implementation, beside a baseline.
//!
//! ```text
//! class, Job ─► trial ─► execute ─► AcceptanceRun ─► report
//!                 └─► settings ─► baseline ─────────────┘
//! ```
//!
//! Everything that can refuse does so before the first Job starts, since one may take hours.

mod args;
mod execute;
mod figures;
mod progress;
mod report;
mod seen;
mod settings;
mod stored;
#[cfg(test)]
mod tests;
mod trial;

use anyhow::{Result, bail, ensure};
use polydra_api::classes::{Implementation, Spec, Stage};
use serde_json::json;

pub use args::Args;
use stored::{Outcome, Run, Store};
use trial::Trial;

use crate::catalog::Cluster;
use crate::convert::tell;
use crate::files::{self, warn};
use crate::migrate::Format;

pub async fn run(args: &Args) -> Result<()> {
    let cluster = Cluster::new(args.cluster.connect().await?).await?;
    let class = cluster.class(&args.class).await?;
    let store = Store::new(&cluster.client);
    let history = store.all(&args.class).await?;
    let mut chosen = choose(&class, &args.implementation)?;
    let validated = class.implementations.iter().find(|own| own.stage == Stage::Validated);
    let baseline = args.baseline.as_deref().or(validated.map(|own| &*own.name));
    let baseline = baseline.filter(|_| !args.no_baseline);
    chosen.sort_by_key(|own| Some(&*own.name) != baseline);
    let is_chosen = |name| chosen.iter().any(|own| own.name == name);
    let earlier = match baseline {
        Some(name) if args.job.is_none() || !is_chosen(name) => baselines(&class, &history, name)?,
        _ => Vec::new(),
    };

    let mut runs = Vec::new();
    if let Some(path) = &args.job {
        let trials = Trial::all(&cluster, args, path, &class, &chosen).await?;
        if let Some(trial) = trials.first() {
            insist_on_comparable(&earlier, trial)?;
            store.rehearse(&trial.run).await?;
        }
        for (trial, number) in trials.iter().zip(1..) {
            let prefix = format!("{} ({number}/{})", trial.run.implementation, trials.len());
            let run = execute::execute(&cluster, trial, args.timeout, &prefix).await?;
            let run = store.add(run).await?;
            tell(&format!("{prefix}: {:?}, stored as acceptancerun/{}", run.result, run.name));
            runs.push(run);
        }
    } else {
        let latest =
            |own: &&Implementation| history.iter().find(|run| run.implementation == own.name);
        let others = chosen.iter().filter(|own| earlier.is_empty() || Some(&*own.name) != baseline);
        runs.extend(others.filter_map(latest).cloned());
    }

    let baseline = match runs.first() {
        Some(first) if Some(&*first.implementation) == baseline => Some(runs.remove(0)),
        first => closest(&earlier, runs.iter().find(|run| is_measured(run)).or(first)).cloned(),
    };
    ensure!(baseline.is_some() || !runs.is_empty(), "no run is stored; start one with --job");
    conclude(baseline.as_ref(), &runs, args.output)
}

fn choose<'a>(class: &'a Spec, names: &[String]) -> Result<Vec<&'a Implementation>> {
    let known: Vec<_> = class.implementations.iter().map(|own| &*own.name).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("the class has no implementation {name}; it has [{}]", known.join(", "));
    }
    let chosen: Vec<_> = (class.implementations.iter())
        .filter(|own| {
            names.contains(&own.name) || (names.is_empty() && own.stage != Stage::Retired)
        })
        .collect();
    ensure!(!chosen.is_empty(), "the class has no canary and no validated implementation");
    Ok(chosen)
}

/// The stored runs that `name` can mean, newest first.
fn baselines<'a>(class: &Spec, history: &'a [Run], name: &str) -> Result<Vec<&'a Run>> {
    let named = history.iter().filter(|run| run.implementation == name || run.name == name);
    let passed: Vec<_> = named.filter(|run| run.result == Outcome::Passed).collect();
    if passed.is_empty() {
        ensure!(
            class.implementations.iter().any(|own| own.name == name),
            "--baseline: {name} is neither an implementation of the class nor a run of it that \
             passed"
        );
        warn(&format!("there is no baseline: no stored run on {name} has passed"));
    }
    Ok(passed)
}

/// The newest with the same settings, or else the newest.
fn closest<'a>(earlier: &[&'a Run], run: Option<&Run>) -> Option<&'a Run> {
    let is_alike = |own: &&&Run| {
        run.is_none_or(|run| own.settings.differences(&run.settings, &own.records).is_empty())
    };
    earlier.iter().find(is_alike).or(earlier.first()).copied()
}

fn insist_on_comparable(earlier: &[&Run], trial: &Trial) -> Result<()> {
    let differences =
        |run: &Run| run.settings.before_running().differences(&trial.run.settings, &run.records);
    match earlier.first() {
        Some(newest) if earlier.iter().all(|run| !differences(run).is_empty()) => bail!(
            "nothing was run, because the settings differ from those of the baseline {}:\n  \
             {}\nRun {} again too, or give --no-baseline",
            newest.name,
            differences(newest).join("\n  "),
            newest.implementation,
        ),
        _ => Ok(()),
    }
}

/// Any other has nothing to compare, and may not have reported its settings.
fn is_measured(run: &Run) -> bool {
    run.result == Outcome::Passed || !run.figures.is_empty()
}

fn conclude(baseline: Option<&Run>, runs: &[Run], format: Format) -> Result<()> {
    let all: Vec<_> = baseline.into_iter().chain(runs).collect();
    let failed = all.iter().filter(|run| run.result != Outcome::Passed);
    let mut faults: Vec<_> =
        failed.map(|run| format!("{} did not pass: {}", run.implementation, run.message)).collect();
    let mut is_comparable = true;
    let measured = all.iter().filter(|run| is_measured(run));
    for (first, run) in measured.clone().take(1).cycle().zip(measured.skip(1)) {
        let differences = first.settings.differences(&run.settings, &first.records).join("\n  ");
        if !differences.is_empty() {
            is_comparable = false;
            let names = format!("{} with {}", first.name, run.name);
            faults.push(format!(
                "refusing to compare {names}: their settings differ\n  {differences}"
            ));
        }
    }
    let printed = files::print(&match format {
        Format::Json => {
            format!(
                "{:#}\n",
                json!({"baseline": baseline, "runs": runs, "comparable": is_comparable})
            )
        }
        Format::Table if is_comparable => report::table(baseline, runs),
        Format::Table => {
            let alone = |run: &&Run| report::table(None, std::slice::from_ref(run));
            all.iter().map(alone).collect::<Vec<_>>().join("\n")
        }
    });
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    printed
}
