//! A vendor's DaemonSet that Helm or a GitOps tool applies.

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn affinity(rules: &[&Value]) -> Value {
    json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": rules}]}}})
}

fn theirs() -> Value {
    json!({"key": "pool", "operator": "Exists"})
}

fn ours() -> Value {
    json!({"key": TAKEOVER, "operator": "NotIn", "values": ["true"]})
}

fn by_helm() -> Cluster {
    let cluster = Cluster::new(&["a"]);
    cluster.world().set["metadata"]["annotations"] =
        json!({"meta.helm.sh/release-name": "gpus", "meta.helm.sh/release-namespace": "vendor"});
    cluster
}

impl Cluster {
    fn affinity(&self) -> Value {
        self.world().set["spec"]["template"]["spec"]["affinity"].clone()
    }

    /// As an upgrade with this affinity among its values does.
    fn apply(&self, affinity: &Value) {
        let pod = json!({"f:affinity": {"f:nodeAffinity": {format!("f:{REQUIRED}"): {}}}});
        let fields = json!({"f:spec": {"f:template": {"f:spec": pod}}});
        let set = &mut self.world().set;
        set["spec"]["template"]["spec"]["affinity"] = affinity.clone();
        set["metadata"]["managedFields"] =
            json!([{"manager": "applier", "operation": "Apply", "fieldsV1": fields}]);
    }

    fn source_changes(&self) -> Value {
        let output = self.spawn("--to=device-plugin --dry-run -o=json").wait_with_output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["nodes"][0]["sourceChanges"].take()
    }
}

#[test]
fn an_affinity_that_a_tool_owns_is_never_edited_and_the_plan_has_the_values_to_commit() {
    let cluster = by_helm();
    cluster.apply(&affinity(&[&theirs()]));
    let text = cluster.fails("--to=device-plugin --yes --force");
    assert_contains(&text, "blocked: nvidia: Helm release vendor/gpus owns the node affinity");
    assert_eq!(cluster.world().writes, 0);

    let printed = text.split("\n\n").find(|block| block.starts_with("affinity:")).unwrap();
    let values: Value = serde_saphyr::from_str(printed).unwrap();
    assert_eq!(values, json!({"affinity": affinity(&[&theirs(), &ours()])}));
    assert_eq!(cluster.source_changes()[0]["values"], values);

    cluster.apply(&values["affinity"]);
    let applied = cluster.world().set.clone();
    cluster.succeeds("--to=device-plugin --yes");
    assert_eq!(cluster.served_by("a"), "DevicePlugin");
    cluster.succeeds("--to=vendor --yes");
    assert_eq!(cluster.world().set, applied);
}

#[test]
fn each_tool_is_named() {
    let flux = |group: &str| {
        let key = |part: &str| format!("{group}.toolkit.fluxcd.io/{part}");
        json!({key("name"): "gpus", key("namespace"): "flux"})
    };
    let tracking = json!({"argocd.argoproj.io/tracking-id": "gpus:apps/DaemonSet:vendor/plugin"});
    for (field, value, owner) in [
        ("labels", flux("helm"), "Flux HelmRelease flux/gpus"),
        ("labels", flux("kustomize"), "Flux Kustomization flux/gpus"),
        ("annotations", tracking, "Argo CD application gpus"),
        ("labels", json!({"argocd.argoproj.io/instance": "gpus"}), "Argo CD application gpus"),
        ("labels", json!({"app.kubernetes.io/managed-by": "Helm"}), "a rendered Helm chart"),
        ("labels", json!({}), "the field manager applier"),
    ] {
        let cluster = Cluster::new(&["a"]);
        cluster.apply(&affinity(&[&theirs()]));
        cluster.world().set["metadata"][field] = value;
        assert_eq!(cluster.source_changes()[0]["owner"], owner);
    }
}

#[test]
fn an_affinity_that_the_tool_does_not_set_is_added_and_stays_once_the_tool_has_it_too() {
    let cluster = by_helm();
    assert_contains(&cluster.succeeds("--to=device-plugin --yes"), "and so keeps our rule");
    assert_eq!((cluster.affinity(), cluster.source_changes()), (affinity(&[&ours()]), json!([])));
    cluster.apply(&affinity(&[&ours()]));
    cluster.succeeds("--to=vendor --yes");
    assert_eq!(cluster.affinity(), affinity(&[&ours()]));
    assert_eq!(
        cluster.world().set["metadata"]["annotations"].get("polydra.dev/migrate.nvidia"),
        None
    );
}

#[test]
fn an_earlier_edit_of_a_tools_affinity_still_gets_the_values_to_commit() {
    let cluster = Cluster::new(&["a"]);
    cluster.world().set["spec"]["template"]["spec"]["affinity"] = affinity(&[&theirs()]);
    cluster.succeeds("--to=device-plugin --yes");
    cluster.world().set["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "Helm"});
    assert_eq!(cluster.source_changes()[0]["values"]["affinity"], affinity(&[&theirs(), &ours()]));
    cluster.apply(&cluster.affinity());
    assert_eq!(cluster.source_changes(), json!([]));
}
