//! A request that stays is named, with its line.

use crate::*;

#[test]
fn a_request_in_a_string_is_named() {
    let patch = "kind: WorkflowTemplate\nspec:\n  podSpecPatch: |\n    containers:\n      \
                 - resources:\n          limits:\n            nvidia.com/gpu: 2\n";
    assert_refused(patch, 7, "nvidia.com/gpu stays, because it is inside a string");
    for string in [
        r#"'{"limits": {"amd.com/gpu": "{{inputs.parameters.n}}"}}'"#,
        r#""{\"amd.com/gpu\":1}""#,
        r"--set=limits.amd\.com/gpu=1",
        r#"c.limits["amd.com/gpu"] = 4"#,
    ] {
        assert_refused(&format!("kind: ConfigMap\ndata:\n  a: {string}\n"), 3, "amd.com/gpu stays");
    }
}

#[test]
fn a_string_does_not_keep_its_own_pod_from_being_converted() {
    let result = Converted::attempt(&[], &one_gpu("    args: [--worker=amd.com/gpu=8]"));
    assert_eq!((result.request("gpu")["count"].as_u64(), result.code), (Some(1), Some(1)));
    result.assert_says("<stdin>:9: error: not converted: amd.com/gpu stays");
}

#[test]
fn a_request_in_helm_values_is_named() {
    let values = "singleuser:\n  profileList:\n    - kubespawner_override:\n        \
                  extra_resource_limits:\n          nvidia.com/gpu: \"1\"\n";
    assert_refused(values, 5, "nvidia.com/gpu stays");
    assert_refused(&values.replace(GPU, "huawei.com/Ascend910"), 5, "Ascend910 stays");
    assert_refused("worker:\n  cards: {amd.com/gpu: 2}\n", 2, "amd.com/gpu stays");
}

#[test]
fn a_name_without_a_count_gets_a_warning() {
    for (input, name) in [
        ("gpu:\n  name: nvidia.com/gpu\n  quantity: 1\n", GPU),
        ("- op: add\n  path: /spec/containers/0/resources/limits/nvidia.com~1gpu\n", GPU),
        ("modelSpec:\n- requestGPU: 1\n", "requestGPU"),
        ("gpu:\n  number: 2\n", "asks for GPUs"),
        ("dra:\n  deviceClassName: gpu.nvidia.com\n", "gpu.nvidia.com"),
    ] {
        let converted = convert(input);
        converted.assert_says("<stdin>:2: warning: ");
        converted.assert_says(name);
    }
}

#[test]
fn labels_taints_and_records_are_no_requests() {
    let input = r#"
metadata:
  labels: {nvidia.com/gpu: "1"}
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: '{"limits":{"nvidia.com/gpu":"1"}}'
spec:
  tolerations: [{key: nvidia.com/gpu}]
  limits: {nvidia.com/gpu: 0}
  query: sum(requests{resource="nvidia.com/gpu"})
status:
  allocatable: {nvidia.com/gpu: 8}
"#;
    assert_eq!(convert(input).messages, "");
}
