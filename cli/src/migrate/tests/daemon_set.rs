use super::affinity::{exclusion, restoration};
use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn affinity(terms: Value) -> Value {
    json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}})
}

fn set(affinity: &Value) -> Value {
    let spec = json!({"selector": {}, "template": {"spec": {"affinity": affinity}}});
    json!({"metadata": {"name": "plugin"}, "spec": spec})
}

fn rule(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

#[test]
fn the_rule_goes_once_into_every_term_that_matches_anything_and_comes_out_again() {
    let ours = rule(TAKEOVER, "NotIn", &["true"]);
    let (pool, name) = (rule("pool", "In", &["a"]), rule("metadata.name", "In", &["b"]));
    for (before, after) in [
        (Value::Null, json!([{"matchExpressions": [ours]}])),
        (
            affinity(json!([{"matchExpressions": [pool]}, {}, {"matchFields": [name]}])),
            json!([
                {"matchExpressions": [pool, ours]},
                {},
                {"matchExpressions": [ours], "matchFields": [name]},
            ]),
        ),
    ] {
        let patch = exclusion(&typed(&set(&before)), "acme").unwrap();
        assert_eq!(patch["spec"]["template"]["spec"]["affinity"], affinity(after.clone()));
        let mut changed = set(&affinity(after));
        assert_eq!(exclusion(&typed(&changed), "acme"), None);
        assert_eq!(restoration(&typed(&changed), "acme"), None, "an admin's own rule stays");
        changed["metadata"]["annotations"] = patch["metadata"]["annotations"].clone();
        let undo = restoration(&typed(&changed), "acme").unwrap();
        assert_eq!(undo["spec"]["template"]["spec"]["affinity"], before);
        assert_eq!(undo["metadata"]["annotations"], json!({RECORD: null}));
    }
}

#[test]
fn restoring_keeps_other_affinities() {
    let mut both = affinity(json!([{"matchExpressions": [rule(TAKEOVER, "NotIn", &["true"])]}]));
    both["podAntiAffinity"] = json!({});
    let mut set = set(&both);
    set["metadata"]["annotations"] = json!({RECORD: "affinity"});
    let undo = restoration(&typed(&set), "acme").unwrap();
    assert_eq!(undo["spec"]["template"]["spec"]["affinity"], json!({"nodeAffinity": null}));
}

#[test]
fn a_node_is_selected_as_the_scheduler_would() {
    let labels = [("count".to_owned(), "8".to_owned())].into();
    for (term, expected) in [
        (json!({}), false),
        (json!({"matchExpressions": [rule("count", "Gt", &["7"])]}), true),
        (json!({"matchExpressions": [rule("count", "Lt", &["8"])]}), false),
        (json!({"matchExpressions": [rule("pool", "NotIn", &["a"])]}), true),
        (json!({"matchExpressions": [rule("count", "DoesNotExist", &[])]}), false),
        (json!({"matchFields": [rule("metadata.name", "In", &["a"])]}), true),
    ] {
        assert_eq!(
            typed::<DaemonSet>(&set(&affinity(json!([term])))).selects("a", &labels),
            expected,
            "{term}"
        );
    }
}

#[test]
fn on_delete_has_no_rollout_beyond_the_controller_seeing_the_change() {
    let mut set = set(&Value::Null);
    set["metadata"]["generation"] = 2.into();
    set["status"] = json!({"observedGeneration": 1, "desiredNumberScheduled": 3});
    assert_eq!(typed::<DaemonSet>(&set).rollout().unwrap(), "not begun");
    set["status"]["observedGeneration"] = 2.into();
    assert_eq!(typed::<DaemonSet>(&set).rollout().unwrap(), "0 of 3 pods updated, 0 unavailable");
    set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    assert_eq!(typed::<DaemonSet>(&set).rollout(), None);
}
