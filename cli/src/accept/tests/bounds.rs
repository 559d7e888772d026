//! How figures are judged.

use Outcome::{Failed, Incomplete, Passed};

use super::*;
use crate::accept::bounds::{Baseline, judge};

fn run_with(message: &str) -> RunSpec {
    result(&completed(&[message]))
}

/// Judges a run that reported `message`. `figures` is null for a class without bounds.
fn judged(message: &str, figures: &Value, baseline: Baseline) -> RunSpec {
    let acceptance = serde_json::from_value(json!({"figures": figures})).ok();
    let mut run = run_with(message);
    judge(&mut run, acceptance.as_ref(), baseline);
    run
}

#[test]
fn a_canary_with_a_tenth_of_the_throughput_and_four_times_the_loss_never_passes() {
    let baseline = stored(run_with("speed=1000\nloss=2"));
    let bounds = json!({"speed": {"minPercent": 90}, "loss": {"maxPercent": 105}});
    let bounded = judged("speed=100\nloss=8", &bounds, Baseline::Run(&baseline));
    assert_eq!(bounded.result, Failed);
    assert_eq!(
        bounded.message,
        "loss is 8, above 105% of the baseline's 2; speed is 100, below 90% of the baseline's 1000"
    );
    let error = conclude(Some(&baseline), &[stored(bounded)], TableOrJson::Table).unwrap_err();
    assert!(error.to_string().starts_with("new did not pass: loss is 8"), "{error}");

    let unbounded = judged("speed=100\nloss=8", &Value::Null, Baseline::Run(&baseline));
    assert_eq!(unbounded.result, Incomplete);
    assert!(unbounded.message.contains("no spec.acceptance"), "{}", unbounded.message);
}

#[test]
fn each_end_of_a_bound_is_inclusive_whatever_the_baselines_sign() {
    for (base, bounds, within, outside) in [
        (0.7, json!({"minPercent": 90}), 0.63, 0.6299),
        (1.92, json!({"maxPercent": 105}), 2.016, 2.0161),
        (-10.0, json!({"minPercent": 90}), -11.0, -11.1),
        (-10.0, json!({"maxPercent": 110}), -9.0, -8.9),
        (0.0, json!({"maxPercent": 200}), 0.0, 1e-9),
        (1.0, json!({"min": 5}), 5.0, 4.9),
        (1.0, json!({"max": 5, "minPercent": 90}), 5.0, 5.1),
    ] {
        let (baseline, figures) = (stored(run_with(&format!("x={base}"))), json!({"x": bounds}));
        let of = |value| judged(&format!("x={value}"), &figures, Baseline::Run(&baseline)).result;
        assert_eq!((of(within), of(outside)), (Passed, Failed), "{base} {figures}");
    }
}

#[test]
fn what_cannot_be_judged_does_not_pass() {
    let (full, empty) = (stored(run_with("x=10")), stored(run_with("")));
    let (relative, absolute) = (json!({"x": {"minPercent": 90}}), json!({"x": {"min": 1}}));
    for (message, figures, baseline, expected, cause) in [
        ("y=10", &relative, Baseline::Run(&full), Incomplete, "x was not reported"),
        ("", &relative, Baseline::NotNeeded, Incomplete, "x was not reported"),
        ("x=10", &relative, Baseline::Run(&empty), Incomplete, "x is not in the baseline"),
        ("x=10", &relative, Baseline::Missing, Incomplete, "x has no baseline"),
        ("x=10", &relative, Baseline::NotNeeded, Passed, ""),
        ("x=10", &absolute, Baseline::Missing, Passed, ""),
        ("x=0", &absolute, Baseline::NotNeeded, Failed, "below the minimum of 1"),
        ("", &Value::Null, Baseline::Run(&full), Incomplete, "x was not reported"),
        ("x=10", &Value::Null, Baseline::Missing, Incomplete, "x has no baseline"),
        ("x=12", &Value::Null, Baseline::Run(&full), Incomplete, "above 110%"),
        ("x=11\ny=1", &Value::Null, Baseline::Run(&full), Passed, ""),
        ("", &Value::Null, Baseline::Missing, Passed, ""),
    ] {
        let run = judged(message, figures, baseline);
        assert_eq!(run.result, expected, "{message} {figures}");
        assert!(run.message.contains(cause), "{}", run.message);
    }
}

#[test]
fn other_bounds_can_pass_refused_figures_but_never_a_job_that_failed() {
    let mut refused = judged("x=1", &json!({"x": {"min": 2}}), Baseline::NotNeeded);
    judge(&mut refused, None, Baseline::NotNeeded);
    assert_eq!(refused, run_with("x=1"));
    for result in [Failed, Incomplete] {
        let mut run = RunSpec { result, ..run_with("x=1") };
        judge(&mut run, None, Baseline::NotNeeded);
        assert_eq!(run.result, result);
    }
}
