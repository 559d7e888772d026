//! What a stored run is worth under its class as that is now.

use polydra_api::acceptance::Outcome;
use polydra_api::classes::{Spec, Stage};

use super::bounds::{Baseline, judge};
use super::compare;
use super::stored::Run;

/// The implementation that others are compared with, unless the admin names another.
pub fn first_validated(class: &Spec) -> Option<&str> {
    let mut implementations = class.implementations.iter();
    let validated = implementations.find(|implementation| implementation.stage == Stage::Validated);
    validated.map(|validated| validated.name.as_str())
}

/// The runs that can be baselines, in the order of `history`. One whose figures were refused with
/// no baseline to compare with counts if they are within the present bounds.
pub fn possible_baselines(class: &Spec, history: &[Run]) -> Vec<Run> {
    let mut runs = history.to_vec();
    for Run { spec, .. } in &mut runs {
        if spec.figures_refused && spec.baseline.is_empty() {
            judge(spec, class.acceptance.as_ref(), Baseline::NotNeeded);
        }
    }
    runs.retain(|run| run.spec.result == Outcome::Passed);
    runs
}

/// The run, judged by the class's present bounds. `history` has the class's runs, newest first.
///
/// Hardware that is not validated must stand comparison with hardware that is, whatever baseline
/// its run was started with.
pub fn judged_now(class: &Spec, history: &[Run], run: &Run) -> Run {
    let is_validated = |run: &Run| {
        let implementation = class.implementation(&run.spec.implementation);
        implementation.is_some_and(|implementation| implementation.stage == Stage::Validated)
    };
    let passed = possible_baselines(class, history);
    let recorded = passed.iter().find(|stored| stored.name == run.spec.baseline);
    // A forced promotion must not turn a run that could not be compared into one that passes.
    let lacked_baseline = run.spec.figures_refused && run.spec.baseline.is_empty();
    let required = first_validated(class).filter(|first| {
        !is_validated(run) || (lacked_baseline && *first != run.spec.implementation)
    });
    let baseline = match (recorded, required) {
        (Some(recorded), _) if required.is_none() || is_validated(recorded) => {
            Baseline::Run(recorded)
        }
        (_, Some(first)) => compare::alike(
            passed.iter().filter(|stored| stored.spec.implementation == first),
            &run.spec,
        ),
        // Deleting its baseline must not turn a run that failed into one that passes.
        _ if !run.spec.baseline.is_empty() && run.spec.figures_refused => return run.clone(),
        _ => Baseline::NotNeeded,
    };
    let mut judged = run.clone();
    judge(&mut judged.spec, class.acceptance.as_ref(), baseline);
    judged
}
