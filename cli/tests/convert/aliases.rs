//! An edit under an anchor reaches every alias of it, so each must still mean what it should.

use crate::*;

/// The result must be that of the same manifest with every alias written out.
#[track_caller]
fn convert_aliased(input: &str) -> String {
    let plain: Value = serde_saphyr::from_str(input).unwrap();
    let converted = convert(input);
    assert_eq!(converted.objects(), convert(&plain.to_string()).objects(), "{}", converted.text);
    converted.text
}

#[test]
fn containers_that_share_their_resources_get_claims_of_their_own() {
    for second in [
        "name: b\n    resources: *gpu # the same",
        "resources: *gpu\n    name: b",
        "{name: b, resources: *gpu}",
        "<<: *first\n    name: b",
        "<<: [*first]\n    name: b",
        "*first",
        "name: b\n    resources: {<<: *gpu}",
        "name: b\n    resources:\n      limits: *limits",
        "name: b\n    resources:\n      limits:\n        <<: *limits\n        memory: 1Gi",
        "name: b\n    resources:\n      limits:\n        nvidia.com/gpu: *count",
        "name: b\n    resources: {limits: {*name : 1}}",
    ] {
        let text = convert_aliased(&pod(&format!(
            "
containers:
  - &first
    name: a
    resources: &gpu
      limits: &limits
        cpu: 500m
        &name nvidia.com/gpu: &count 1
  - {second}"
        )));
        assert!(text.contains("name: gpu-2") && text.contains("resources: &gpu\n"), "{text}");
    }
}

#[test]
fn an_alias_that_is_still_right_stays() {
    let text = convert_aliased(&pod("
initContainers:
  - name: a
    resources: &gpu
      limits: &same {cpu: 1, nvidia.com/gpu: 1}
      requests: *same
containers:
  - name: b
    resources: *gpu"));
    assert!(text.contains("requests: *same\n") && text.contains("resources: *gpu\n"), "{text}");
}

#[test]
fn an_alias_elsewhere_keeps_its_old_value() {
    let text = convert_aliased(&pod(r#"
containers:
  - name: a
    resources:
      limits:
        nvidia.com/gpu: &count "2"
    env: [{name: GPUS, value: *count}]"#));
    assert!(text.contains(r#"env: [{name: GPUS, value: "2"}]"#), "{text}");
}

#[test]
fn a_pod_without_devices_does_not_inherit_the_toleration() {
    let text = convert_aliased(
        "kind: TrainingJob
spec:
  worker:
    spec:
      tolerations: &shared
        - {key: 'no', operator: Exists, tolerationSeconds: 5}
      containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]
  launcher:
    spec:
      tolerations: *shared
      containers: [{name: launch}]
",
    );
    assert_eq!(text.matches("key: nvidia.com/gpu").count(), 1, "{text}");
}

#[test]
fn an_anchor_outside_the_pod_is_left_alone() {
    let shared = "x-shared:\n  resources: &gpu\n    limits: {nvidia.com/gpu: 1}\n";
    let input = format!("{shared}{}", pod("containers:\n  - resources:\n      <<: *gpu"));
    assert!(convert_aliased(&input).contains(shared));
}
