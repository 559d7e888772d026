//! Judges a run's figures by the class's bounds.

use polydra_api::acceptance::{Outcome, RunSpec};
use polydra_api::classes::{Acceptance, Bounds};

use super::stored::Run;

/// How far a figure may be from the baseline's if the class sets no bounds. It applies in both
/// directions, because only the admin knows whether more of a figure is better.
const DEFAULT_PERCENT: f64 = 10.0;
/// The relative error of floating-point arithmetic that must not put a figure outside its bound.
const ROUNDING: f64 = 1e-12;

/// What a run's figures are compared with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// A run that passed, and had the same settings.
    Run(&'a Run),
    /// There should be a baseline, but no run can serve as one.
    Missing,
    /// The run is on the baseline's own implementation, or the class has none to compare with.
    NotNeeded,
}

/// Why a figure keeps a run from passing.
enum Objection {
    /// It is known to be outside a bound.
    Outside(String),
    /// Whether it is good enough is not known.
    Unjudged(String),
}

/// Sets the result of a run whose Job succeeded on the right devices. Any other run stays as it is.
/// An earlier judgement does not count, so a stored run can be judged by newer bounds.
pub fn judge(run: &mut RunSpec, acceptance: Option<&Acceptance>, baseline: Baseline) {
    if run.result != Outcome::Passed && !run.figures_refused {
        return;
    }
    let objections = match acceptance {
        Some(Acceptance { figures }) => Vec::from_iter(
            figures.iter().filter_map(|(name, bounds)| check(run, name, bounds, baseline).err()),
        ),
        None => without_bounds(run, baseline),
    };
    let is_outside = |objection: &Objection| matches!(objection, Objection::Outside(_));
    run.result = match objections.as_slice() {
        [] => Outcome::Passed,
        all if all.iter().any(is_outside) => Outcome::Failed,
        _ => Outcome::Incomplete,
    };
    run.figures_refused = !objections.is_empty();
    let causes = objections.into_iter().map(|objection| match objection {
        Objection::Outside(cause) | Objection::Unjudged(cause) => cause,
    });
    run.message = Vec::from_iter(causes).join("; ");
    run.baseline = match baseline {
        Baseline::Run(baseline) => baseline.name.clone(),
        Baseline::Missing | Baseline::NotNeeded => String::new(),
    };
}

fn check(run: &RunSpec, name: &str, bounds: &Bounds, baseline: Baseline) -> Result<(), Objection> {
    let unjudged = |cause: &str| Objection::Unjudged(format!("{name} {cause}"));
    let value = *run.figures.get(name).ok_or_else(|| unjudged("was not reported"))?;
    let outside = |bound: String| Err(Objection::Outside(format!("{name} is {value}, {bound}")));
    if let Some(min) = bounds.min.filter(|min| is_below(value, *min)) {
        return outside(format!("below the minimum of {min}"));
    }
    if let Some(max) = bounds.max.filter(|max| is_below(*max, value)) {
        return outside(format!("above the maximum of {max}"));
    }
    let base = match baseline {
        _ if bounds.min_percent.or(bounds.max_percent).is_none() => return Ok(()),
        Baseline::NotNeeded => return Ok(()),
        Baseline::Missing => return Err(unjudged("has no baseline with the same settings")),
        Baseline::Run(baseline) => *(baseline.spec.figures.get(name))
            .ok_or_else(|| unjudged(&format!("is not in the baseline {}", baseline.name)))?,
    };
    // Counting from the baseline keeps 90 percent below it even if it is negative.
    let limit = |percent: &f64| base + base.abs() * (percent - 100.0) / 100.0;
    if let Some(percent) = bounds.min_percent.filter(|percent| is_below(value, limit(percent))) {
        return outside(format!("below {percent}% of the baseline's {base}"));
    }
    if let Some(percent) = bounds.max_percent.filter(|percent| is_below(limit(percent), value)) {
        return outside(format!("above {percent}% of the baseline's {base}"));
    }
    Ok(())
}

fn is_below(lower: f64, higher: f64) -> bool {
    higher - lower > lower.abs().min(higher.abs()) * ROUNDING
}

/// A figure that is far from the baseline's may be better or worse, so it is left unjudged.
fn without_bounds(run: &RunSpec, baseline: Baseline) -> Vec<Objection> {
    let near = Bounds {
        min_percent: Some(100.0 - DEFAULT_PERCENT),
        max_percent: Some(100.0 + DEFAULT_PERCENT),
        ..Bounds::default()
    };
    let figures = match baseline {
        Baseline::Run(baseline) => &baseline.spec.figures,
        Baseline::Missing | Baseline::NotNeeded => &run.figures,
    };
    let (mut objections, mut is_far) = (Vec::new(), false);
    for objection in figures.keys().filter_map(|name| check(run, name, &near, baseline).err()) {
        is_far |= matches!(objection, Objection::Outside(_));
        let (Objection::Outside(cause) | Objection::Unjudged(cause)) = objection;
        objections.push(Objection::Unjudged(cause));
    }
    let advice = "the class has no spec.acceptance to say whether that is good enough";
    objections.extend(is_far.then(|| Objection::Unjudged(advice.into())));
    objections
}
