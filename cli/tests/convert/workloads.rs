//! Where pod templates are found, and what the user is told of them.

use crate::*;

/// An object with the `spec` of [`one_gpu`] at `path`.
fn embedding(version: &str, kind: &str, path: &str) -> Value {
    let pod: Value = serde_saphyr::from_str(&one_gpu("")).unwrap();
    let mut object = path.rsplit('/').fold(pod["spec"].clone(), |inner, key| match key {
        "0" => json!([inner]),
        key => json!({key: inner}),
    });
    object["apiVersion"] = json!(version);
    object["kind"] = json!(kind);
    object["metadata"] = json!({"name": "w", "namespace": "team"});
    object
}

#[test]
fn every_kind_that_holds_a_pod_template_is_converted() {
    for (version, kind, path) in [
        ("v1", "Pod", "spec"),
        ("v1", "PodTemplate", "template/spec"),
        ("v1", "ReplicationController", "spec/template/spec"),
        ("apps/v1", "Deployment", "spec/template/spec"),
        ("apps/v1", "ReplicaSet", "spec/template/spec"),
        ("apps/v1", "StatefulSet", "spec/template/spec"),
        ("apps/v1", "DaemonSet", "spec/template/spec"),
        ("batch/v1", "Job", "spec/template/spec"),
        ("batch/v1", "CronJob", "spec/jobTemplate/spec/template/spec"),
        ("kubeflow.org/v1", "PyTorchJob", "spec/pytorchReplicaSpecs/Worker/template/spec"),
        ("ray.io/v1", "RayCluster", "spec/workerGroupSpecs/0/template/spec"),
        ("example.com/v1", "Thing", "spec/roles/0/podSpec"),
    ] {
        let input = serde_saphyr::to_string(&embedding(version, kind, path)).unwrap();
        let converted = convert(&input);
        let [template, workload] = &converted.objects()[..] else { panic!("{}", converted.text) };
        assert_eq!(template["metadata"]["namespace"], "team");
        let name = &template["metadata"]["name"];
        let expected = json!({
            "containers": [{"name": "c", "resources": {"claims": [{"name": "gpu"}]}}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
            "tolerations": [toleration(GPU)],
        });
        assert_eq!(workload.pointer(&format!("/{path}")), Some(&expected));
        assert_eq!(converted.messages.contains("check that the schema"), version.contains('.'));
    }
}

#[test]
fn a_wrapped_object_gets_its_template_in_its_own_namespace() {
    let inner = embedding("batch/v1", "Job", "spec/template/spec");
    let outer =
        json!({"kind": "Wrapper", "metadata": {"namespace": "ops"}, "spec": {"job": inner}});
    assert_eq!(convert(&outer.to_string()).templates()[0]["metadata"]["namespace"], "team");
}

#[test]
fn the_items_of_a_typed_list_need_no_kind() {
    let mut pod = embedding("v1", "Pod", "spec");
    pod.as_object_mut().unwrap().remove("kind");
    let converted = convert(&json!({"kind": "PodList", "items": [pod]}).to_string());
    assert_eq!(converted.request("gpu")["count"], 1);
}

#[test]
fn an_accelerator_outside_a_pod_template_is_reported() {
    let reason = "is not in a container of a pod template";
    let limits = "resources: {limits: {nvidia.com/gpu: 1}}";
    assert_refused(&format!("replicas: 1\n{limits}\n"), 2, reason);
    assert_refused(&format!("kind: Workflow\nspec:\n  container:\n    {limits}\n"), 4, reason);
    assert_refused(&format!("kind: Database\nspec:\n  containers:\n  - {limits}\n"), 4, reason);
    assert_refused(&one_gpu(limits), 9, reason);
}

#[test]
fn what_behaves_differently_is_said_once() {
    let converted = convert(EXAMPLE);
    for topic in ["preemption", "quota", "scale from zero"] {
        assert_eq!(converted.messages.matches(&format!("warning: {topic}: ")).count(), 1);
    }
    assert_eq!(convert(&converted.text).messages, "");
    convert(&one_gpu("schedulerName: other")).assert_says("<stdin>:9: warning: check that this");
}

#[test]
fn a_quota_stays_with_a_warning() {
    for input in [
        "kind: ResourceQuota\nspec:\n  hard: {requests.nvidia.com/gpu: 4}\n",
        "kind: LimitRange\nspec:\n  limits: [{max: {nvidia.com/gpu: 4}}]\n",
        "kind: ClusterQueue\nspec:\n  resources: [{name: nvidia.com/gpu, nominalQuota: 4}]\n",
    ] {
        let converted = convert(input);
        assert_eq!(converted.text, input);
        converted.assert_says("<stdin>:3: warning: ");
        converted.assert_says("accelerator.polydra.dev.deviceclass.resource.k8s.io/devices");
    }
}
