//! Which pods of a file `polydra claim --into` gives devices to.

use crate::*;

fn is_gated(template: &Value) -> bool {
    template["spec"]["schedulingGates"].is_array()
}

fn leader_and_workers(leader: &str, workers: &str) -> String {
    format!(
        "apiVersion: leaderworkerset.x-k8s.io/v1\nkind: LeaderWorkerSet\nspec:\n  \
         leaderWorkerTemplate:\n    leaderTemplate: {}\n    workerTemplate: {}\n",
        template(leader),
        template(workers),
    )
}

#[test]
fn rays_workers_get_the_devices_and_ray_is_told() {
    let spec = claim_into(&["--count=2"], &ray("", "cpu: 8")).workload()["spec"].take();
    let workers = &spec["workerGroupSpecs"][0];
    assert_eq!(placed_request(&workers["template"], "accelerator")["count"], 2);
    assert_eq!(workers["rayStartParams"], json!({"num-gpus": "2"}));
    assert!(!is_gated(&spec["headGroupSpec"]["template"]));

    let two = ray("", "cpu: 8") + &format!("  - {{groupName: io, template: {}}}", template(""));
    assert_no_claim(&[], &two, "which of its pods [head, cards, io]");
    let spec = claim_into(&["--role=io"], &two).workload()["spec"].take();
    let groups = [0, 1].map(|index| is_gated(&spec["workerGroupSpecs"][index]["template"]));
    assert_eq!(groups, [false, true]);
}

#[test]
fn limits_or_roles_say_whether_a_leader_computes() {
    let gated = |flags: &[&str], input: &str| {
        let group = claim_into(flags, input).workload()["spec"]["leaderWorkerTemplate"].take();
        ["leaderTemplate", "workerTemplate"].map(|key| is_gated(&group[key]))
    };
    let plain = leader_and_workers("", "");
    assert_no_claim(&[], &plain, "<stdin>:2: error: say which of its pods [leader, worker]");
    assert_no_claim(&["--role=worker,boss"], &plain, "no role boss; it has [leader, worker]");
    assert_eq!(gated(&["--role=leader,Worker"], &plain), [true, true]);
    assert_eq!(gated(&[], &leader_and_workers("", "amd.com/gpu: 8")), [false, true]);

    let unequal = leader_and_workers("amd.com/gpu: 1", "amd.com/gpu: 8");
    assert_no_claim(&[], &unequal, "do not agree");
    claim_into(&["--role=worker"], &unequal).assert_says("<stdin>:5: warning: amd.com/gpu stays");
}

#[test]
fn a_launcher_gets_no_device() {
    let job =
        |name| format!("{{name: {name}, template: {{spec: {{template: {}}}}}}}", template(""));
    let input =
        format!("kind: JobSet\nspec:\n  replicatedJobs: [{}, {}]", job("launcher"), job("w"));
    let jobs = claim_into(&[], &input).workload()["spec"]["replicatedJobs"].take();
    assert_eq!(
        [0, 1].map(|job| is_gated(&jobs[job]["template"]["spec"]["template"])),
        [false, true]
    );
}

#[test]
fn a_workload_without_a_limit_gets_no_device_beside_one_that_has_one() {
    let cache = asking("cpu: 1", "").replace("name: p", "name: cache");
    let input = format!("{cache}---\n{}", one_gpu(""));
    let claimed = claim_into(&[], &input);
    assert_eq!(Vec::from_iter(claimed.objects().iter().map(is_gated)), [false, true]);
    claimed.assert_says("<stdin>:2: warning: this gets no devices");
    assert!(claim_into(&["--role=cache,p"], &input).objects().iter().all(is_gated));
}

#[test]
fn a_pod_spec_without_metadata_has_its_request_where_the_operator_reads_annotations() {
    let spec = "{containers: [{name: main}]}";
    for (kind, key, annotations) in [
        ("LLMInferenceService", "template", "/spec/annotations"),
        ("InferenceService", "predictor", "/spec/predictor/annotations"),
    ] {
        let input =
            format!("apiVersion: serving.kserve.io/v1\nkind: {kind}\nspec:\n  {key}: {spec}");
        let object = claim_into(&[], &input).workload();
        let metadata = json!({"annotations": object.pointer(annotations)});
        let pod = json!({"metadata": metadata, "spec": object["spec"][key]});
        assert_eq!(placed_request(&pod, "accelerator")["count"], 1);
    }
    let other = format!("kind: Thing\nspec:\n  podSpec: {spec}\n");
    assert_no_claim(&[], &other, "<stdin>:3: error: this pod spec of a Thing has no metadata");
    assert_eq!(claim_into(&["--template"], &other).templates().len(), 1);
}
