use polydra_api::acceptance::{Outcome, RunSpec};
use polydra_api::classes::record::{DeviceRecord, Record};
use serde_json::{Value, json};

mod bounds;
mod releases;

use super::compare::{closest, conclude};
use super::observed::Observed;
use super::settings::{self, config_maps};
use super::stored::Run;
use crate::flags::TableOrJson;

fn job(images: &str, pod: Value) -> Value {
    let annotations = json!({"image.polydra.dev/main": images});
    json!({"spec": {"template": {"metadata": {"annotations": annotations}, "spec": pod}}})
}

fn ran_on(model: &str, architecture: &str, runtime: &str) -> [Record; 1] {
    let (model, architecture, runtime) = (model.into(), architecture.into(), runtime.into());
    let devices = vec![DeviceRecord { model, architecture, runtime, ..DeviceRecord::default() }];
    [Record { devices, ..Record::default() }]
}

#[test]
fn an_image_list_may_not_gain_a_key_that_changes_the_baselines_image() {
    let of = |images| settings::of_job(&job(images, json!({})));
    let differences =
        |images| settings::differences(&of("arch=a"), &of(images), &ran_on("m.1", "arch", "run"));
    assert_eq!(differences("arch=a,m.1=b"), [r#"image.main.m.1: unset, then "b""#]);
    for harmless in ["arch=a,m.1=a", "arch=a,run=b", "arch=a,m.2=b"] {
        assert_eq!(differences(harmless), [""; 0]);
    }
    assert_eq!(
        settings::differences(&of("arch=a"), &of("arch=a,m.2=b"), &[]).len(),
        1,
        "unknown hardware"
    );
}

#[test]
fn settings_are_what_a_job_does_and_not_where() {
    let pod = |batch| {
        let env = json!([{"name": "BATCH", "value": batch}]);
        json!({"containers": [{"name": "main", "env": env}]})
    };
    let before = settings::of_job(&job("a=one", pod("64")));
    let differences =
        |job| settings::differences(&before, &settings::of_job(&job), &ran_on("m", "x", "a"));
    let mut placed = pod("64");
    placed["tolerations"] = json!([{"operator": "Exists"}]);
    assert_eq!(differences(job("a = one, b=two", placed)), [""; 0]);
    assert_eq!(
        differences(job("a=one", pod("128"))),
        [r#"containers[main].env[BATCH].value: "64", then "128""#]
    );
    assert_eq!(differences(job("a=newer", pod("64"))), [r#"image.main.a: "one", then "newer""#]);
    assert_eq!(differences(job("b=two", pod("64"))), [r#"image.main.a: "one", then unset"#]);
}

#[test]
fn config_maps_are_found_wherever_a_pod_names_them() {
    let pod = json!({
        "volumes": [
            {"configMap": {"name": "a"}},
            {"projected": {"sources": [{"configMap": {"name": "b"}}]}},
        ],
        "containers": [{
            "envFrom": [{"configMapRef": {"name": "c"}}],
            "env": [{"valueFrom": {"configMapKeyRef": {"name": "d"}}}],
        }],
    });
    assert_eq!(Vec::from_iter(config_maps(&pod)), ["a", "b", "c", "d"]);
}

/// A Job that has completed, with one pod for each message.
fn completed(messages: &[&str]) -> Observed {
    let conditions = json!([{"type": "Complete", "status": "True"}]);
    let mut observed =
        Observed { job: json!({"status": {"conditions": conditions}}), ..Observed::default() };
    for (index, message) in messages.iter().enumerate() {
        let end = json!({
            "message": message,
            "startedAt": "2026-01-01T00:00:00Z",
            "finishedAt": "2026-01-01T00:01:30Z",
        });
        let statuses = json!([{"name": "main", "state": {"terminated": end}}]);
        observed.pods.insert(
            index.to_string(),
            json!({"status": {"phase": "Succeeded", "containerStatuses": statuses}}),
        );
        let devices =
            vec![DeviceRecord { implementation: "new".into(), ..DeviceRecord::default() }];
        observed.records.insert(index.to_string(), Record { devices, ..Record::default() });
    }
    observed
}

fn stored(spec: RunSpec) -> Run {
    Run { name: String::new(), spec }
}

fn result(observed: &Observed) -> RunSpec {
    let mut run = RunSpec { implementation: "new".into(), count: 1, ..RunSpec::default() };
    observed.fill(&mut run, "main");
    run
}

#[test]
fn figures_are_the_mean_of_the_pods_that_report_them() {
    let run = result(&completed(&[
        "speed = 10\r\n\nsetting.batch=64\nloss=2e-1",
        r#"{"speed": 20, "setting.batch": 64}"#,
        "",
    ]));
    assert_eq!((run.result, run.seconds), (Outcome::Passed, 90));
    assert_eq!(json!(run.figures), json!({"speed": 15.0, "loss": 0.2}));
    assert_eq!(json!(run.settings), json!({"reported.batch": "64"}));
}

#[test]
fn a_job_that_succeeds_does_not_pass_without_readable_figures_and_true_records() {
    let changed = |change: fn(&mut Observed)| {
        let mut observed = completed(&["speed=1"]);
        change(&mut observed);
        observed
    };
    for (observed, cause) in [
        (completed(&["speed=NaN"]), "not a number"),
        (completed(&["speed=1,5"]), "not a number"),
        (completed(&["done"]), "not NAME=VALUE"),
        (completed(&[r#"{"speed": 1"#]), "not JSON"),
        (completed(&["setting.a=1", "setting.a=2"]), "several values"),
        (
            changed(|observed| observed.records.get_mut("0").unwrap().missing.push("facts".into())),
            "lacks facts",
        ),
        (changed(|observed| observed.records.clear()), "no allocation record"),
        (
            changed(|observed| {
                observed.records.values_mut().for_each(|record| record.devices.clear())
            }),
            "had 0 devices",
        ),
    ] {
        let run = result(&observed);
        assert_eq!(run.result, Outcome::Incomplete);
        assert!(run.message.contains(cause), "{}", run.message);
    }
}

#[test]
fn a_timeout_says_what_the_pod_waited_for() {
    let mut observed = Observed::default();
    observed.pods.insert("a".into(), json!({"status": {"phase": "Pending"}}));
    observed.warnings.insert("a".into(), "no node".into());
    let run = result(&observed);
    assert_eq!((run.result, &*run.message), (Outcome::Failed, "timed out with 1 pending: no node"));
}

#[test]
fn the_baseline_is_the_newest_alike_and_one_that_differs_is_refused() {
    let run = |batch: u32| result(&completed(&[&format!("speed={batch}\nsetting.batch={batch}")]));
    let (newest, older, candidate) = (stored(run(128)), stored(run(64)), stored(run(64)));
    assert_eq!(
        closest(&[&newest, &older], Some(&candidate)).unwrap().spec.figures,
        older.spec.figures
    );
    let error = conclude(Some(&newest), &[candidate], TableOrJson::Table).unwrap_err().to_string();
    assert!(error.contains(r#"reported.batch: "128", then "64""#), "{error}");
}

#[test]
fn every_run_with_figures_is_checked_against_the_first_that_has_them() {
    let run = |batch: u32| result(&completed(&[&format!("speed=1\nsetting.batch={batch}")]));
    let is_refused = |specs: &[RunSpec]| {
        let runs = Vec::from_iter(specs.iter().cloned().map(stored));
        conclude(None, &runs, TableOrJson::Table).unwrap_err().to_string().contains("refusing")
    };
    let (failed, incomplete) =
        (RunSpec::default(), RunSpec { result: Outcome::Incomplete, ..run(128) });
    assert!(is_refused(&[run(64), incomplete]));
    assert!(is_refused(&[failed.clone(), run(64), run(128)]));
    assert!(!is_refused(&[failed, run(64), run(64)]));
}
