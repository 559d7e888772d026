//! The AcceptanceRuns that releases have stored, which are the baselines of later runs.

use polydra_compatibility::{assert_whole, of_each_release, record};

use super::*;
use crate::accept::settings::Settings;
use crate::accept::stored::starting_now;

fn job_settings() -> Settings {
    let env = json!([{"name": "BATCH", "value": "64"}]);
    let container = json!({"name": "main", "command": ["train", "--fast"], "env": env});
    let mut job = job("alpha=one,beta=two", json!({"containers": [container]}));
    job["spec"]["parallelism"] = 2.into();
    settings::of_job(&job)
}

#[test]
fn each_opens_whole_and_is_still_comparable() {
    let spec = RunSpec {
        class: "training".into(),
        implementation: "next".into(),
        stage: polydra_api::classes::Stage::Canary,
        count: 2,
        result: Outcome::Passed,
        seconds: 90,
        settings: job_settings(),
        figures: [("tokensPerSecond".to_owned(), 1.5)].into(),
        records: ran_on("m", "arch", "alpha").into(),
        ..RunSpec::default()
    };
    let run = Run { name: "training-next-1".into(), spec: starting_now(&spec) };
    record("acceptance-run.json", format!("{:#}\n", json!(run)));
    for path in of_each_release("acceptance-run.json") {
        let file = polydra_compatibility::json(&path);
        let name = file["name"].as_str().unwrap().to_owned();
        let spec: RunSpec = serde_json::from_value(file).unwrap();
        assert_eq!(settings::differences(&spec.settings, &job_settings(), &spec.records), [""; 0]);
        assert_whole(&path, &json!(Run { name, spec }));
    }
}
