//! A limit that an operator acts on is never removed without what replaces it.

use crate::*;

const VARIABLES: &str = "TPU_WORKER_ID and TPU_WORKER_HOSTNAMES";

fn ray_workers(fields: &str, limits: &str) -> Value {
    convert(&ray(fields, limits)).workload()["spec"]["workerGroupSpecs"][0].take()
}

#[test]
fn a_ray_group_states_what_kuberay_counted() {
    for (limits, parameters) in [
        ("nvidia.com/gpu: 2", json!({"num-gpus": "2"})),
        ("nvidia.com/mig-1g.10gb: 1", json!({"num-gpus": "1"})),
        ("amd.com/gpu: 8", json!({"num-gpus": "8"})),
        ("aws.amazon.com/neuroncore: 2", json!({"resources": r#""{\"neuron_cores\": 2}""#})),
        ("google.com/tpu: 4", json!({"resources": r#""{\"TPU\": 4}""#})),
        ("habana.ai/gaudi: 1", json!({})),
    ] {
        assert_eq!(ray_workers("rayStartParams: {}", limits)["rayStartParams"], parameters);
    }
    let workers = ray_workers("resources: {CPU: '8'}", "nvidia.com/gpu: 2");
    assert_eq!(workers["resources"], json!({"CPU": "8", "GPU": "2"}));
    assert_eq!(workers["rayStartParams"], Value::Null);
}

#[test]
fn what_a_ray_group_states_itself_stays() {
    let stated = "rayStartParams: {num-gpus: '4'}";
    assert_eq!(ray_workers(stated, "nvidia.com/gpu: 2")["rayStartParams"]["num-gpus"], "4");
    convert(&ray(stated, "nvidia.com/gpu: 2")).assert_says("<stdin>:9: warning: Ray is told of 4");
    let custom = ray("rayStartParams: {resources: '{}'}", "aws.amazon.com/neuroncore: 2");
    assert_refused(&custom, 8, "add neuron_cores to rayStartParams.resources");
    let stating = |name| {
        let parameters = format!(r#"rayStartParams: {{resources: '"{{\"{name}\": 4}}"'}}"#);
        ray(&parameters, "google.com/tpu: 4")
    };
    assert_refused(&stating("TPU-head"), 8, "add TPU to");
    assert_eq!(convert(&stating("TPU")).templates().len(), 1);
}

#[test]
fn a_ray_group_on_several_tpu_hosts_is_refused() {
    let slice = ray("numOfHosts: 4", "google.com/tpu: 4");
    assert_refused(&slice, 8, VARIABLES);
    assert_no_claim(&[], &slice, VARIABLES);
    Converted::attempt(&["--class=tpus"], &slice).assert_says(VARIABLES);
}

#[test]
fn a_tpu_job_on_several_hosts_keeps_its_limit_unless_it_gets_its_ranks_another_way() {
    let tpus = template("google.com/tpu: 4");
    let group = |size| {
        format!(
            "kind: LeaderWorkerSet\nspec:\n  leaderWorkerTemplate:\n    size: {size}\n    \
             workerTemplate: {tpus}\n"
        )
    };
    assert_refused(&group(4), 5, VARIABLES);
    assert_eq!(convert(&group(1)).templates().len(), 1);
    assert_eq!(Converted::attempt(&["--class=tpus"], &group(4)).code, Some(0));
    let stated = "name: node, env: [{name: TPU_WORKER_ID}, {name: TPU_WORKER_HOSTNAMES}]";
    assert_eq!(convert(&group(4).replace("name: node", stated)).templates().len(), 1);

    let job = format!(
        "kind: Job\nspec:\n  completionMode: Indexed\n  parallelism: 2\n  template: {tpus}"
    );
    assert_refused(&job, 5, VARIABLES);
    assert_no_claim(&[], &job, "Polydra cannot set them");
    claim_into(&[], &job.replace("{spec: {", "{spec: {subdomain: workers, "));

    let on = |shape| {
        let selector = format!("nodeSelector: {{cloud.google.com/gke-tpu-topology: {shape}}}");
        asking("google.com/tpu: 4", &selector)
    };
    assert_refused(&on("4x4"), 8, VARIABLES);
    assert_eq!(convert(&on("2x2")).request("tpu")["count"], 4);
}

fn runtime(kind: &str, policy: &str) -> String {
    format!(
        "apiVersion: trainer.kubeflow.org/v1alpha1\nkind: {kind}\nspec:\n  \
         mlPolicy: {{numNodes: 2, {policy}}}\n  template:\n    spec:\n      replicatedJobs:\n      \
         - template: {{spec: {{template: {}}}}}\n",
        template("cpu: 48, nvidia.com/gpu: 4")
    )
}

#[test]
fn a_trainer_runtime_states_its_processes_or_is_refused() {
    let shared = runtime("ClusterTrainingRuntime", "torch: {}");
    assert_refused(&shared, 8, "a process for each CPU");
    assert_refused(&shared, 8, "cluster-scoped");
    assert_no_claim(&[], &shared, "class.polydra.dev/CLASS.gpu: 4");
    for (framework, settings, processes) in
        [("torch", "numProcPerNode: auto", 4), ("torch", "numProcPerNode: 2", 2), ("mpi", "", 4)]
    {
        let input = runtime("TrainingRuntime", &format!("{framework}: {{{settings}}}"));
        let policy = convert(&input).workload()["spec"]["mlPolicy"].take();
        assert_eq!(policy[framework]["numProcPerNode"], processes);
    }
}

#[test]
fn kserves_pod_specs_are_converted_unless_it_counts_their_limits() {
    let service = |kind: &str, key: &str, more: &str| {
        let container = "{name: main, resources: {limits: {nvidia.com/gpu: 2}}}";
        format!(
            "apiVersion: serving.kserve.io/v1\nkind: {kind}\nspec:\n  \
             {key}: {{{more}containers: [{container}]}}\n"
        )
    };
    for (kind, key) in [
        ("LLMInferenceService", "template"),
        ("LLMInferenceService", "worker"),
        ("InferenceService", "predictor"),
    ] {
        let converted = convert(&service(kind, key, ""));
        let claim = &converted.workload()["spec"][key]["resourceClaims"][0];
        assert_eq!(
            claim["resourceClaimTemplateName"],
            converted.templates()[0]["metadata"]["name"]
        );
    }
    assert_refused(&service("InferenceService", "predictor", "workerSpec: {}, "), 4, "KServe");
}

#[test]
fn each_of_trainers_frameworks_counts_in_its_own_way() {
    for policy in ["flux: {numProcPerNode: 1}", "xgboost: {}"] {
        assert_refused(&runtime("TrainingRuntime", policy), 8, "as if the nodes had none");
    }
    let policy_after = |input: &str| convert(input).workload()["spec"]["mlPolicy"].take();
    assert_eq!(policy_after(&runtime("TrainingRuntime", "jax: {}"))["jax"], json!({}));
    let uncounted = runtime("TrainingRuntime", "mpi: {}").replace(GPU, "habana.ai/gaudi");
    assert_eq!(policy_after(&uncounted)["mpi"], json!({}));
}

#[test]
fn a_namespace_flag_does_not_make_a_template_reach_a_cluster_scoped_runtime() {
    let shared = runtime("ClusterTrainingRuntime", "mpi: {}");
    assert_no_claim(&["--template", "-n=team"], &shared, "cluster-scoped");
}
