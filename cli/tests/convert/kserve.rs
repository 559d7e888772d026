//! KServe's services, which have several pod specs, or none for the model.

use crate::*;

/// An object whose `spec` has these lines, which start at line 4.
fn service(kind: &str, lines: &[&str]) -> String {
    format!("apiVersion: serving.kserve.io/v1\nkind: {kind}\nspec:\n  {}\n", lines.join("\n  "))
}

fn with_gpus(count: u32) -> String {
    format!("{{containers: [{{name: main, resources: {{limits: {{{GPU}: {count}}}}}}}]}}")
}

#[test]
fn a_models_devices_never_go_to_the_pods_beside_it() {
    let transformer = "transformer: {containers: [{name: main}]}";
    let model = "predictor: {model: {resources: {limits: {nvidia.com/gpu: 2}}}}";
    let outside = "<stdin>:4: error: nvidia.com/gpu is not in a container of a pod template";
    for lines in [&[model][..], &[model, transformer]] {
        assert_no_claim(&[], &service("InferenceService", lines), outside);
    }
    claim_into(&["--role=transformer"], &service("InferenceService", &[model, transformer]))
        .assert_says(&outside.replace("error", "warning"));

    let unlimited = service("InferenceService", &["predictor: {model: {}}", transformer]);
    assert_no_claim(&[], &unlimited, "give --role transformer");
    let router = "router: {scheduler: {template: {containers: [{name: main}]}}}";
    assert_no_claim(&[], &service("LLMInferenceService", &[router]), "give --role scheduler");

    let predictor = "predictor: {containers: [{name: main}]}";
    let claimed = claim_into(&[], &service("InferenceService", &[predictor, transformer]));
    let spec = claimed.workload()["spec"].take();
    let has_claims = |key| spec[key]["resourceClaims"].is_array();
    assert_eq!(["predictor", "transformer"].map(has_claims), [true, false]);
}

#[test]
fn a_leader_and_its_workers_keep_their_own_counts_in_the_annotations_that_they_share() {
    let lines = [format!("template: {}", with_gpus(8)), format!("worker: {}", with_gpus(1))];
    let input = service("LLMInferenceService", &[&lines[0], &lines[1]]);
    let spec = Converted::attempt(&["--class=big"], &input).workload()["spec"].take();
    let count = |key: &str| {
        let pod = json!({"metadata": {"annotations": spec["annotations"]}, "spec": spec[key]});
        placed_request(&pod, spec[key]["resourceClaims"][0]["name"].as_str().unwrap())["count"]
            .take()
    };
    assert_eq!(["template", "worker"].map(count), [8, 1]);

    let half_done = claim_into(&["--role=llminferenceservice"], &input).text;
    assert_no_claim(&["--role=worker"], &half_done, "already get another request");
}

#[test]
fn a_limit_that_kserve_acts_on_stays() {
    let workers = format!("predictor: {{model: {{}}, workerSpec: {}}}", with_gpus(2));
    assert_refused(&service("InferenceService", &[&workers]), 4, "nodes and parallelism");
    let input = service("InferenceService", &[&format!("predictor: {}", with_gpus(1))]);
    let annotated = |entry| format!("{input}metadata: {{annotations: {{{entry}}}}}\n");
    assert_refused(&annotated("serving.kserve.io/gke-accelerator: t4"), 4, "with a nodeSelector");
    let chooses = annotated("nvidia.com/use-gputype: H200");
    assert!(convert(&chooses).templates()[0].to_string().contains("h200"));
    assert_no_claim(&[], &chooses, "does not apply to a class");
}
