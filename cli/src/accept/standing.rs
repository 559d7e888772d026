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

/// The run, judged by the class's present bounds. `history` has the class's runs, newest first.
///
/// Hardware that is not validated must stand comparison with hardware that is, whatever baseline
/// its run was started with.
pub fn judged_now(class: &Spec, history: &[Run], run: &Run) -> Run {
    let is_validated = |run: &Run| {
        let implementation = class.implementation(&run.spec.implementation);
        implementation.is_some_and(|implementation| implementation.stage == Stage::Validated)
    };
    let passed = || history.iter().filter(|stored| stored.spec.result == Outcome::Passed);
    let recorded = passed().find(|stored| stored.name == run.spec.baseline);
    let required = first_validated(class).filter(|_| !is_validated(run));
    let baseline = match (recorded, required) {
        (Some(recorded), _) if required.is_none() || is_validated(recorded) => {
            Baseline::Run(recorded)
        }
        (_, Some(first)) => {
            compare::alike(passed().filter(|stored| stored.spec.implementation == first), &run.spec)
        }
        // Deleting its baseline must not turn a run that failed into one that passes.
        _ if !run.spec.baseline.is_empty() && run.spec.figures_refused => return run.clone(),
        _ => Baseline::NotNeeded,
    };
    let mut judged = run.clone();
    judge(&mut judged.spec, class.acceptance.as_ref(), baseline);
    judged
}
