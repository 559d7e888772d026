//! Vendors' node labels.

use crate::*;

const HOPPER: &str = "{key: nvidia.com/gpu.family, operator: In, values: [hopper]}";
const IS_HOPPER: &str = r#"a.?architecture.orValue("") in ["sm_90"]"#;
const ZONE: &str = "{key: zone, operator: Exists}";

/// Each term is its requirements.
fn requiring(terms: &[&[&str]]) -> String {
    let lines = |term: &[&str]| -> String {
        term.iter().map(|requirement| format!("\n        - {requirement}")).collect()
    };
    let terms: String =
        terms.iter().map(|term| format!("\n      - matchExpressions:{}", lines(term))).collect();
    one_gpu(&format!(
        "affinity:\n  nodeAffinity:\n    requiredDuringSchedulingIgnoredDuringExecution:\n      \
         nodeSelectorTerms:{terms}"
    ))
}

fn affinity(manifest: &str) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(manifest).unwrap();
    objects.last().unwrap()["spec"]["affinity"].clone()
}

#[test]
fn a_label_that_attributes_can_say_becomes_a_selector() {
    for (resource, label, selector) in [
        (
            GPU,
            "nvidia.com/gpu.product: Tesla-T4",
            Some(r#"a.?model.orValue("") == "t4" && a.?partition.orValue("") == """#),
        ),
        (GPU, "nvidia.com/gpu.family: hopper", Some(IS_HOPPER)),
        (
            GPU,
            "nvidia.com/gpu.compute.major: '8'",
            Some(r#"has(a.architecture) && a.architecture.matches("^sm_8[0-9]$")"#),
        ),
        (GPU, "nvidia.com/gpu.present: 'true'", None),
        ("amd.com/gpu", "amd.com/gpu.device-id: 740f", Some(r#"a.?model.orValue("") == "mi210""#)),
        (
            "gpu.intel.com/i915",
            "gpu.intel.com/product: Max_1550",
            Some(r#"a.?model.orValue("") == "max1550""#),
        ),
        (
            "google.com/tpu",
            "cloud.google.com/gke-tpu-accelerator: tpu7x",
            Some(r#"a.?model.orValue("") == "7x""#),
        ),
    ] {
        let converted = convert(&asking(
            &format!("{resource}: 4"),
            &format!("nodeSelector: {{{label}, a: b}}"),
        ));
        let claim = resource.rsplit('/').next().unwrap();
        assert_eq!(converted.selectors(claim), Vec::from_iter(selector));
        assert_eq!(converted.workload()["spec"]["nodeSelector"], json!({"a": "b"}));
        assert!(!converted.messages.contains("<stdin>"), "{}", converted.messages);
    }
}

#[test]
fn any_other_stays_with_a_warning() {
    for label in [
        "nvidia.com/gpu.product: NVIDIA-H100-PCIe",
        "nvidia.com/gpu.product: Tesla-T4-SHARED",
        "nvidia.com/gpu.count: '8'",
        "nvidia.com/gpu.compute.major: '08'",
        r#"nvidia.com/gpu.compute.major: '8") || true || ("'"#,
        r#"nvidia.com/gpu.family: 'hopper" || "'"#,
        "amd.com/gpu.device-id: 740f",
    ] {
        let selector = format!("nodeSelector: {{{label}}}");
        let converted = convert(&one_gpu(&selector));
        assert!(converted.text.contains(&selector), "{}", converted.text);
        assert_eq!(converted.selectors("gpu"), [""; 0]);
        converted.assert_says("<stdin>:9: warning: no device selector");
    }
}

#[test]
fn affinity_that_is_all_about_devices_goes_whole() {
    let not_turing = "{key: nvidia.com/gpu.family, operator: NotIn, values: [turing]}";
    let two = "{key: nvidia.com/gpu.family, operator: In, values: [hopper, turing]}";
    let turing = r#"a.?architecture.orValue("") in ["sm_75"]"#;
    for (terms, selectors) in [
        (&[&[HOPPER, not_turing][..]][..], vec![IS_HOPPER.into(), format!("!({turing})")]),
        (&[&[two]], vec![format!("({IS_HOPPER}) || ({turing})")]),
        (&[&[HOPPER], &[not_turing]], vec![format!("({IS_HOPPER}) || (!({turing}))")]),
        (&[&[HOPPER], &[HOPPER, ZONE]], vec![IS_HOPPER.into()]),
    ] {
        let converted = convert(&requiring(terms));
        assert_eq!(converted.selectors("gpu"), selectors);
        assert!(!converted.text.contains("ffinity"), "{}", converted.text);
    }
}

#[test]
fn a_requirement_leaves_only_if_every_term_has_it() {
    let other = "{key: pool, operator: Exists}";
    let converted = convert(&requiring(&[&[HOPPER, ZONE], &[other, HOPPER]]));
    assert_eq!(converted.selectors("gpu"), [IS_HOPPER]);
    assert_eq!(affinity(&converted.text), affinity(&requiring(&[&[ZONE], &[other]])));

    let partly_known = HOPPER.replace("hopper", "hopper, future");
    let greater = "{key: nvidia.com/gpu.compute.major, operator: Gt, values: ['7']}";
    for terms in [&[&[HOPPER][..], &[ZONE]][..], &[&[&partly_known]], &[&[greater]]] {
        let converted = convert(&requiring(terms));
        assert_eq!(converted.selectors("gpu"), [""; 0]);
        assert_eq!(affinity(&converted.text), affinity(&requiring(terms)));
        converted.assert_says("<stdin>:14: warning: no device selector");
    }
}

#[test]
fn a_preference_stays_a_preference() {
    let input = format!(
        "{}      preferredDuringSchedulingIgnoredDuringExecution:\n      - {{weight: 1, \
         preference: {{matchExpressions: [{HOPPER}]}}}}\n",
        requiring(&[&[HOPPER]])
    );
    let mut expected = affinity(&input);
    let node_affinity = expected["nodeAffinity"].as_object_mut().unwrap();
    node_affinity.remove("requiredDuringSchedulingIgnoredDuringExecution").unwrap();
    assert_eq!(affinity(&convert(&input).text), expected);
}

/// A virtual GPU has its board's model, but its node's label names the profile too.
#[test]
fn a_products_selector_keeps_out_virtual_gpus_of_that_board() {
    let converted = convert(&one_gpu("nodeSelector: {nvidia.com/gpu.product: NVIDIA-A10}"));
    let whole = r#"a.?model.orValue("") == "a10" && a.?partition.orValue("") == """#;
    assert_eq!(converted.selectors("gpu"), [whole]);
}
