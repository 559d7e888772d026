//! What cannot be converted faithfully is left as it is, with its line and a failing exit.

use crate::*;

#[test]
fn a_count_must_be_a_whole_number() {
    for count in ["'{{ .Values.gpus }}'", "$GPUS", "'${GPUS}'", "$(params.gpus)"] {
        assert_refused(&asking(&format!("{GPU}: {count}"), ""), 8, "the count is templated");
    }
    for count in ["0.5", "500m", "-1", "010", "two", "", "[1]", "1Gi", "99999999999999999999"] {
        assert_refused(&asking(&format!("{GPU}: {count}"), ""), 8, "expected a whole number");
    }
    assert_refused(&one_gpu("      requests: {nvidia.com/gpu: 2}"), 9, "is not the limit");
}

#[test]
fn an_accelerator_that_no_claim_stands_for_keeps_the_whole_pod() {
    for (resource, reason) in [
        ("nvidia.com/gpumem.shared", "does not know"),
        ("nvidia.com/gpumem", "only beside nvidia.com/gpu: 1"),
        ("nvidia.com/GA102GL_A10", "does not know"),
        ("'nvidia.com/mig-1g.5gb\" || true'", "does not know"),
        ("example.com/fpga", "does not know"),
        ("huawei.com/Ascend910", "does not know"),
        ("aws.amazon.com/neurondevice", "retired"),
        ("gpu.intel.com/i915_monitoring", "adminAccess"),
        ("'{{ .Values.resource }}'", "is templated"),
    ] {
        assert_refused(&asking(&format!("amd.com/gpu: 1, {resource}: 1"), ""), 8, reason);
    }
}

#[test]
fn helm_syntax_is_named() {
    let reason = "template syntax";
    assert_refused(&asking("nvidia.com/gpu: {{ .Values.gpus }}", ""), 8, reason);
    assert_refused(&one_gpu("{{- if .Values.x }}\nhostname: h\n{{- end }}"), 9, reason);
    let included = "containers:\n- resources:\n    {{- toYaml .Values.resources | nindent 4 }}";
    assert_refused(&pod(included), 7, reason);
    assert_refused(&pod("containers:\n- resources: ${RESOURCES}"), 6, "templated");
    let named = one_gpu("").replace("name: p", "name: '{{ .Release.Name }}'");
    assert_refused(&named, 3, "its name is templated");
    // Braces in a string are another program's business.
    assert_eq!(convert(&one_gpu("hostname: '{{ x }}'")).workload()["spec"]["hostname"], "{{ x }}");
}

#[test]
fn a_malformed_manifest_is_not_guessed_at() {
    assert_refused(&one_gpu("hostname: a\nhostname: b"), 10, "given twice");
    assert_refused(&one_gpu("tolerations: all"), 9, "expected tolerations to be a list");
    assert_refused(&one_gpu("hostname: *nothing"), 9, "not valid YAML");
    assert_refused(&one_gpu("hostname: é: b"), 9, "not valid YAML");
    assert_refused(&EXAMPLE.replace('\n', "\r"), 1, "ends in CR alone");
    assert_refused(&one_gpu("nodeName: n1"), 9, "skips the scheduler");
}

#[test]
fn the_other_documents_are_still_converted() {
    let (good, converted) = (one_gpu(""), convert(&one_gpu("")).text);
    for bad in ["a: {{ .b }}\n".into(), "a: [\n".into(), asking("nvidia.com/gpu: $N", "")] {
        let result = Converted::attempt(&[], &format!("{bad}---\n{good}---\n{bad}"));
        assert_eq!(result.text, format!("{bad}---\n{converted}---\n{bad}"));
        assert_eq!(result.code, Some(1));
        let lines = bad.lines().count();
        result.assert_says(&format!("<stdin>:{lines}: error"));
        result.assert_says(&format!("<stdin>:{}: error", 2 * lines + 10));
    }
}

#[test]
fn the_other_items_of_a_list_are_still_converted() {
    let [bad, good] = [asking("nvidia.com/gpu: 1, google.com/tpu: 3", ""), one_gpu("")]
        .map(|pod| serde_saphyr::from_str::<Value>(&pod).unwrap());
    let result =
        Converted::attempt(&[], &json!({"kind": "List", "items": [bad, good]}).to_string());
    assert_eq!(result.objects(), [vec![bad], convert(&one_gpu("")).objects()].concat());
    assert_eq!(result.code, Some(1));
}

#[test]
fn an_enormous_tree_is_refused() {
    let level = |n: usize| format!("k{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("k0: &a0 x\n{}", (1..30).map(level).collect::<String>());
    assert_refused(&bomb, 7, "aliases stand for too much");
    assert_refused(&format!("{}x\n", "- ".repeat(10_000)), 1, "nested too deeply");
    assert_refused("a: &a [*a]\n", 1, "holds itself");
}

#[test]
fn a_file_that_is_cut_off_anywhere_never_crashes_it() {
    let cuts = (0..EXAMPLE.len()).map(|end| format!("{}\n---\n", &EXAMPLE[..end]));
    let cuts: String = cuts.step_by(3).collect();
    let result = Converted::attempt(&[], &cuts);
    assert_eq!(result.code, Some(1), "{}", result.messages);
    assert!(!result.messages.contains("cannot be edited safely"), "{}", result.messages);
}
