//! Chooses a baseline, and refuses to compare runs whose settings differ.

use anyhow::{Result, bail, ensure};
use polydra_api::acceptance::{Outcome, RunSpec};
use polydra_api::classes::Spec;
use serde_json::json;

use super::bounds::Baseline;
use super::stored::Run;
use super::{report, settings};
use crate::files;
use crate::flags::TableOrJson;
use crate::terminal::warn;

/// Those of the `passed` runs that `name` can mean. It is the name of an implementation or of one
/// run.
pub fn baselines<'a>(class: &Spec, passed: &'a [Run], name: &str) -> Result<Vec<&'a Run>> {
    let is_named = |run: &&Run| run.spec.implementation == name || run.name == name;
    let named = Vec::from_iter(passed.iter().filter(is_named));
    if named.is_empty() {
        ensure!(
            class.implementation(name).is_some(),
            "--baseline: {name} is neither an implementation of the class nor a run of it that \
             passed"
        );
        warn(&format!("there is no baseline: no stored run on {name} has passed"));
    }
    Ok(named)
}

/// The newest of the baselines that has the settings of `run`, or else the newest of all.
pub fn closest<'a>(baselines: &[&'a Run], run: Option<&Run>) -> Option<&'a Run> {
    let is_alike = |baseline: &&&Run| run.is_none_or(|run| differences(baseline, run).is_empty());
    baselines.iter().find(is_alike).or(baselines.first()).copied()
}

/// The first of the candidates that passed and has the settings of `run`.
pub fn alike<'a>(candidates: impl IntoIterator<Item = &'a Run>, run: &RunSpec) -> Baseline<'a> {
    let is_alike = |Run { spec, .. }: &&Run| {
        spec.result == Outcome::Passed
            && settings::differences(&spec.settings, &run.settings, &spec.records).is_empty()
    };
    candidates.into_iter().find(is_alike).map_or(Baseline::Missing, Baseline::Run)
}

/// Fails if there are baselines, and a run that is about to start could be compared with none.
pub fn check_comparable(baselines: &[&Run], planned: &RunSpec) -> Result<()> {
    let differences = |Run { spec, .. }: &Run| {
        let known = settings::before_running(&spec.settings);
        settings::differences(&known, &planned.settings, &spec.records)
    };
    match baselines.first() {
        Some(newest) if baselines.iter().all(|run| !differences(run).is_empty()) => bail!(
            "nothing was run, because the settings differ from those of the baseline {}:\n  \
             {}\nRun {} again too, or give --no-baseline",
            newest.name,
            differences(newest).join("\n  "),
            newest.spec.implementation,
        ),
        _ => Ok(()),
    }
}

/// Whether a run passed or has figures. Any other has nothing to compare, and may not have reported
/// its settings.
pub fn is_measured(run: &Run) -> bool {
    run.spec.result == Outcome::Passed || !run.spec.figures.is_empty()
}

fn differences(earlier: &Run, later: &Run) -> Vec<String> {
    settings::differences(&earlier.spec.settings, &later.spec.settings, &earlier.spec.records)
}

/// Prints the runs. Fails if one did not pass, or if their settings differ.
pub fn conclude(baseline: Option<&Run>, runs: &[Run], format: TableOrJson) -> Result<()> {
    let all: Vec<_> = baseline.into_iter().chain(runs).collect();
    let failed = all.iter().map(|run| &run.spec).filter(|run| run.result != Outcome::Passed);
    let mut faults: Vec<_> =
        failed.map(|run| format!("{} did not pass: {}", run.implementation, run.message)).collect();
    let mut is_comparable = true;
    let mut measured = all.iter().filter(|run| is_measured(run));
    if let Some(first) = measured.next() {
        for run in measured {
            let differences = differences(first, run).join("\n  ");
            if !differences.is_empty() {
                is_comparable = false;
                faults.push(format!(
                    "refusing to compare {} with {}: their settings differ\n  {differences}",
                    first.name, run.name
                ));
            }
        }
    }
    let printed = files::print(&match format {
        TableOrJson::Json => {
            let report = json!({"baseline": baseline, "runs": runs, "comparable": is_comparable});
            format!("{report:#}\n")
        }
        TableOrJson::Table if is_comparable => report::table(baseline, runs),
        TableOrJson::Table => {
            let alone = |run: &&Run| report::table(None, std::slice::from_ref(run));
            all.iter().map(alone).collect::<Vec<_>>().join("\n")
        }
    });
    // A failure comes first, because a reader that has gone away counts as success.
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    printed
}
