//! What `polydra claim --into` writes into one pod.

use crate::*;

const JOB: &str = "\
# Trains the model.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  template:
    spec:
      restartPolicy: Never # A failure needs a person.
      containers:
        - name: main
          image: trainer:1
";

#[test]
fn a_job_waits_for_placement_and_keeps_its_text() {
    let metadata = r#"    metadata:
      annotations:
        request.polydra.dev/accelerator: '{"acceleratorClass":"training","count":16}'
    spec:
"#;
    let end = "          resources:
            claims:
              - name: accelerator
      resourceClaims:
        - name: accelerator
          resourceClaimTemplateName: made-by-polydra-at-placement
      schedulingGates:
        - name: polydra.dev/placement
";
    let claimed = claim_into(&["--count=16"], JOB);
    assert_eq!(claimed.text, JOB.replace("    spec:\n", metadata) + end);
    assert_no_claim(&[], &claimed.text, "already has a claim");
}

#[test]
fn a_template_is_written_on_request_and_for_kueue() {
    let queued = JOB.replace("name: train", "name: train, labels: {kueue.x-k8s.io/queue-name: q}");
    for (flags, input) in [
        (&["--template"][..], JOB),
        (&["--name=mine"], JOB),
        (&["--api-version=v1beta2"], JOB),
        (&[], &queued),
    ] {
        let claimed = claim_into(flags, &format!("{input}---\n{input}"));
        let [template, job, _] = &claimed.objects()[..] else { panic!("{}", claimed.text) };
        let spec = &job["spec"]["template"]["spec"];
        let name = &spec["resourceClaims"][0]["resourceClaimTemplateName"];
        assert_eq!((name, &spec["schedulingGates"]), (&template["metadata"]["name"], &Value::Null));
        assert!(claimed.text.contains("Never # A failure needs a person.\n"));
    }
}

#[test]
fn a_whole_nodes_template_keeps_the_pods_own_affinity() {
    let term = "{matchExpressions: [{key: zone, operator: Exists}]}";
    let affinity = format!(
        "affinity:\n  nodeAffinity:\n    requiredDuringSchedulingIgnoredDuringExecution:\n      \
         nodeSelectorTerms:\n      - {term}"
    );
    let text = claim_into(&["--template", "--count=16"], &asking("cpu: 1", &affinity)).text;
    assert!(text.matches("key: zone").count() > 1, "{text}");
    assert_eq!(text.matches("key: zone").count(), text.matches("key: polydra.dev/count.").count());
}

#[test]
fn the_same_request_in_another_spelling_is_no_other_request() {
    let written = r#"{"count": 4, "exactCount": false, "acceleratorClass": "training"}"#;
    let annotated =
        format!("name: p, annotations: {{request.polydra.dev/accelerator: '{written}'}}");
    let input = asking("cpu: 1", "").replace("name: p", &annotated);
    let pod = claim_into(&["--count=4"], &input).workload();
    assert_eq!(placed_request(&pod, "accelerator")["count"], 4);
    assert_no_claim(&["--count=2"], &input, "already get another request");
}

#[test]
fn a_vendors_limit_is_replaced_with_as_many_devices_that_run_the_same_image() {
    let input = asking("cpu: 1, nvidia.com/gpu: 2", "      requests: {nvidia.com/gpu: 2}");
    let pod = claim_into(&[], &input).workload();
    let resources = json!({"limits": {"cpu": 1}, "claims": [{"name": "accelerator"}]});
    assert_eq!(pod["spec"]["containers"][0]["resources"], resources);
    let expected =
        json!({"acceleratorClass": "training", "count": 2, "limits": {"runtime": "cuda"}});
    assert_eq!(placed_request(&pod, "accelerator"), expected);

    let images = "name: p, annotations: {image.polydra.dev/c: 'cuda=a,rocm=b'}";
    let claimed = claim_into(
        &["--count=4"],
        &input.replace("name: p", images).replace("name: c\n", CHOSEN_IMAGE),
    );
    let expected = json!({"acceleratorClass": "training", "count": 4});
    assert_eq!(placed_request(&claimed.workload(), "accelerator"), expected);
    claimed
        .assert_says("<stdin>:9: warning: nvidia.com/gpu: the claim that replaces this is for 4");

    let pod = claim_into(&["--template"], &input).workload();
    assert_eq!(pod["spec"]["tolerations"], json!([toleration(GPU)]));
}

#[test]
fn a_class_limit_is_replaced() {
    for resource in ["class.polydra.dev/training", "class.polydra.dev/old.gpu"] {
        let claimed = claim_into(&[], &asking(&format!("{resource}: 8"), ""));
        let expected = json!({"acceleratorClass": "training", "count": 8});
        assert_eq!(placed_request(&claimed.workload(), "accelerator"), expected);
        assert!(!claimed.text.contains(resource), "{}", claimed.text);
    }
}

#[test]
fn the_container_with_the_limit_gets_the_claim_and_so_does_an_init_container() {
    let limit = "resources: {limits: {amd.com/gpu: 1}}";
    let containers = format!("containers:\n- {{name: proxy}}\n- {{name: main, {limit}}}");
    let input = pod(&format!("initContainers: [{{name: warm, {limit}}}]\n{containers}"));
    let spec = claim_into(&[], &input).workload()["spec"].take();
    let using = |name| json!({"name": name, "resources": {"claims": [{"name": "accelerator"}]}});
    assert_eq!(spec["initContainers"], json!([using("warm")]));
    assert_eq!(spec["containers"], json!([{"name": "proxy"}, using("main")]));
    assert_no_claim(&["--container=proxy"], &input, "<stdin>:8: error: amd.com/gpu: one claim");
}

#[test]
fn what_would_not_run_as_asked_is_refused() {
    let chooses = "name: p, annotations: {nvidia.com/use-gputype: H200}";
    for (input, reason) in [
        (one_gpu("nodeName: n1"), "<stdin>:9: error: nodeName skips the scheduler"),
        (asking("nvidia.com/gpu: 1, nvidia.com/gpucores: 30", ""), "Remove it"),
        (asking("nvidia.com/gpu: 1, amd.com/gpu: 1", ""), "cannot also replace"),
        (asking("nvidia.com/gpu: $N", ""), "give --count"),
        (format!("{}---\n{}", one_gpu(""), asking("amd.com/gpu: 1", "")), "different runtimes"),
        (format!("{}---\na: [\n", one_gpu("")), "<stdin>:10: error: it is not valid YAML"),
        (one_gpu("").replace("name: p", chooses), "<stdin>:3: error: nvidia.com/use-gputype"),
        ("kind: ConfigMap\n".into(), "it has no Pod"),
    ] {
        assert_no_claim(&[], &input, reason);
    }
}

/// kubectl rejects a block scalar that starts with a tab, and control characters anywhere.
#[test]
fn strings_stay_as_they_are_written_or_are_escaped() {
    let written = r#"hostname: "\ta\n\tb\n""#;
    let claimed = claim_into(&["--model=a\u{7f}\u{85}\u{2028}"], &one_gpu(written));
    assert!(claimed.text.contains(written) && claimed.text.is_ascii(), "{}", claimed.text);
    let request = placed_request(&claimed.workload(), "accelerator");
    assert_eq!(request["limits"]["model"], "a\u{7f}\u{85}\u{2028}");
}

#[test]
fn json_stays_json() {
    let job: Value = serde_saphyr::from_str(JOB).unwrap();
    let claimed = claim_into(&["-n=team"], &format!("{job:#}"));
    let job: Value = serde_json::from_str(&claimed.text).unwrap();
    assert_eq!(job["metadata"]["namespace"], "team");
    assert_eq!(placed_request(&job["spec"]["template"], "accelerator")["count"], 1);
}

#[test]
fn an_init_containers_limit_alone_gives_the_count_and_the_runtime() {
    let init = "initContainers: [{name: warm, resources: {limits: {amd.com/gpu: 4}}}]";
    let claimed = claim_into(&[], &asking("cpu: 1", init));
    let expected =
        json!({"acceleratorClass": "training", "count": 4, "limits": {"runtime": "rocm"}});
    assert_eq!(placed_request(&claimed.workload(), "accelerator"), expected);
}

#[test]
fn a_template_does_not_drop_a_setting_that_only_the_controller_reads() {
    for (key, value) in [("implementation", "mi300x"), ("wiring", "none")] {
        for holder in ["labels", "annotations"] {
            let metadata = format!("name: p, {holder}: {{polydra.dev/{key}: {value}}}");
            let input = one_gpu("").replace("name: p", &metadata);
            assert_no_claim(&["--template"], &input, &format!("a template; give --{key}"));
            claim_into(&["--template", &format!("--{key}={value}")], &input);
            claim_into(&[], &input);
        }
    }
}

#[test]
fn a_container_that_has_claims_is_told_that_it_gets_both() {
    claim_into(&[], &convert(&one_gpu("")).text).assert_says("warning: these claims stay");
}
