//! The AcceptanceRuns that releases have stored, which are the baselines of later runs.

use polydra_compatibility::{assert_whole, of_each_release, record};

use super::*;
use crate::accept::stored::{Outcome, Run};

fn settings() -> Settings {
    let env = json!([{"name": "BATCH", "value": "64"}]);
    let container = json!({"name": "main", "command": ["train", "--fast"], "env": env});
    let mut job = job("alpha=one,beta=two", json!({"containers": [container]}));
    job["spec"]["parallelism"] = 2.into();
    Settings::of_job(&job)
}

#[test]
fn each_opens_whole_and_is_still_comparable() {
    let run = Run {
        name: "training-next-1".into(),
        class: "training".into(),
        implementation: "next".into(),
        stage: polydra_api::classes::Stage::Canary,
        count: 2,
        result: Outcome::Passed,
        seconds: 90,
        settings: settings(),
        figures: [("tokensPerSecond".to_owned(), 1.5)].into(),
        records: ran_on("m", "arch", "alpha").into(),
        ..Run::default()
    };
    record("acceptance-run.json", format!("{:#}\n", json!(run.started())));
    for path in of_each_release("acceptance-run.json") {
        let stored: Run = serde_json::from_value(polydra_compatibility::json(&path)).unwrap();
        assert_whole(&path, &json!(stored));
        assert_eq!(stored.settings.differences(&settings(), &stored.records), [""; 0]);
    }
}
