//! The text that comes out, to the byte.

use crate::*;

/// The last document, with `T` for each template's name.
#[track_caller]
pub fn edited(input: &str) -> String {
    let converted = convert(input);
    let text = converted.text.rsplit("---\n").next().unwrap().to_owned();
    let templates = converted.templates();
    templates
        .iter()
        .fold(text, |text, t| text.replace(t["metadata"]["name"].as_str().unwrap(), "T"))
}

#[test]
fn block_style_keeps_comments_quotes_and_order() {
    let input = r#"# About this pod: größe 🚀
kind: 'Pod'   # quoted
apiVersion: "v1"
spec:
    containers:
    -   resources:
            requests:
                # Above the request.
                "nvidia.com/gpu": '2'

            limits:   # beside limits
                nvidia.com/gpu: 2   # beside the limit
                cpu: 0.50
        name: c
        args: ['#', "nvidia.com/gpu: two"]

    # The end of spec.
metadata:
    name: p
"#;
    let expected = r#"# About this pod: größe 🚀
kind: 'Pod'   # quoted
apiVersion: "v1"
spec:
    containers:
    -   resources:
            # Above the request.

            limits:   # beside limits
                # beside the limit
                cpu: 0.50
            claims:
            - name: gpu
        name: c
        args: ['#', "nvidia.com/gpu: two"]
    resourceClaims:
    - name: gpu
      resourceClaimTemplateName: T
    tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule

    # The end of spec.
metadata:
    name: p
"#;
    assert_eq!(edited(input), expected);
}

#[test]
fn flow_style_stays_flow_style() {
    let added = "resourceClaims: [{name: gpu, resourceClaimTemplateName: T}]";
    let pod = |resources: &str, more: &str| {
        format!(
            "{{kind: Pod, spec: {{tolerations: [{{operator: Exists}}], containers: [{{resources: \
             {resources}}}]{more}}}}}\n"
        )
    };
    for (before, after) in [
        ("{limits: {G}}", "{C}"),
        ("{limits: {G, cpu: 1}}", "{limits: {cpu: 1}, C}"),
        ("{ limits: { cpu: 1, G } }", "{ limits: { cpu: 1 }, C }"),
        ("{limits: {cpu: 1, G, memory: 1Mi,},}", "{limits: {cpu: 1, memory: 1Mi,}, C,}"),
        ("{limits: {G}, requests: {G, cpu: 1}}", "{requests: {cpu: 1}, C}"),
        ("{claims: [], limits: {G}}", "{C}"),
        ("{claims: ~, limits: {G}}", "{C}"),
    ] {
        let before = pod(&before.replace('G', "nvidia.com/gpu: 1"), "");
        let after = pod(&after.replace('C', "claims: [{name: gpu}]"), &format!(", {added}"));
        assert_eq!(edited(&before), after, "{before}");
    }
}

#[test]
fn comments_in_flow_style_are_kept() {
    let limits = "\n        nvidia.com/gpu: 1, # one\n        cpu: 1, # two\n        amd.com/gpu: \
                  1 # three\n      ";
    let converted = convert(&asking(limits, ""));
    for comment in ["# one\n", "# two\n", "# three\n"] {
        assert_eq!(converted.text.matches(comment).count(), 1, "{}", converted.text);
    }
    let resources = &converted.workload()["spec"]["containers"][0]["resources"];
    assert_eq!(resources["limits"], json!({"cpu": 1}));
}

#[test]
fn whatever_ends_the_spec_keeps_its_value() {
    for last in [
        "x: |\n  a\n\n  # no comment\n\n",
        "x: |+\n  a\n\n\ny: |+\n  b\n\n#\n",
        "x: >-\n  a\n  b\n# comment",
        "x: |\n",
        "x: plain\n  and more",
        "x: \"quoted\n  # more\"",
        "x:",
        "x: # nothing",
        "x: ~",
        "x: !!str 1",
        "x: [\n  a,\n]",
        "x:\n- a\n-",
        "x:\n- - a",
        "? x\n: a",
    ] {
        let input = one_gpu(last);
        let before: Value = serde_saphyr::from_str(&input).unwrap();
        let after = convert(&input).workload();
        assert_eq!(after["spec"]["tolerations"], json!([toleration(GPU)]), "{last}");
        for key in ["x", "y"] {
            assert_eq!(after["spec"][key], before["spec"][key], "{last}");
        }
    }
}

#[test]
fn an_empty_list_is_filled_where_it_stands() {
    for empty in ["", " []", " null", " ~"] {
        let text = edited(&one_gpu(&format!("tolerations:{empty} # none yet\nhostname: h")));
        assert!(text.contains("  tolerations: # none yet\n    - key: nvidia.com/gpu\n"), "{text}");
    }
}

#[test]
fn the_header_of_a_file_stays_on_top() {
    let text = convert(&format!("# Licence\n\n# The pod\n{}", one_gpu(""))).text;
    assert!(text.starts_with("# Licence\n\napiVersion: resource.k8s.io/v1\n"), "{text}");
    assert!(text.contains("---\n# The pod\napiVersion: v1\n"), "{text}");
}

#[test]
fn what_has_no_accelerator_comes_out_as_it_went_in() {
    let labelled = asking("cpu: 1", "nodeSelector: {nvidia.com/gpu.family: hopper}");
    let data = "kind: ConfigMap\ndata:\n  a: |\n    limits: {nvidia.com/gpu: {{ x }}}\n  a: twice";
    for input in ["", "\n", "# only", "---\n---\n...\n", "text", "[]", "{}", &labelled, data] {
        let converted = convert(input);
        assert_eq!((&*converted.text, &*converted.messages), (input, ""));
    }
}

#[test]
fn a_trailing_comma_stays_ahead_of_its_comment() {
    let text = edited(&asking("\n        cpu: 1, # one\n        nvidia.com/gpu: 1,\n      ", ""));
    assert!(text.contains("limits: {\n          cpu: 1, # one\n        }\n"), "{text}");
}

#[test]
fn a_comment_stays_above_its_item() {
    let item = "# The pod\n- kind: Pod\n";
    let spec = "  spec: {containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}\n";
    let text = convert(&format!("kind: List\nitems:\n{item}{spec}{item}{spec}")).text;
    assert_eq!(text.matches(item).count(), 2, "{text}");
}
