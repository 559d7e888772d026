//! What `helm template` makes of the chart, with no cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::programs::stdout;
use crate::promises::REPO;

fn chart() -> PathBuf {
    Path::new(REPO).join("chart")
}

fn template(chart: &Path, flags: &[&str]) -> Command {
    let mut helm = Command::new("helm");
    helm.args(["template", "polydra"]).arg(chart).arg("-n=polydra").args(flags);
    helm.env("KUBECONFIG", "/dev/null");
    helm
}

fn render(flags: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&stdout(&mut template(&chart(), flags))).unwrap()
}

fn named<'a>(all: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found =
        all.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}"))
}

/// The pods of the agent, the supervisor, the controller and the hooks, in that order.
fn pods(all: &[Value]) -> Vec<&Value> {
    let of_kind = |kind| all.iter().filter(move |object| object["kind"] == kind);
    let workloads = ["DaemonSet", "Deployment", "Job"].into_iter().flat_map(of_kind);
    workloads.map(|workload| &workload["spec"]["template"]["spec"]).collect()
}

#[test]
fn no_template_reads_the_cluster_or_depends_on_chance() {
    for entry in fs::read_dir(chart().join("templates")).unwrap() {
        let path = entry.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        for call in ["lookup \"", "randAlpha", "randAscii", "randBytes", "randNumeric", "uuidv4"] {
            assert!(!text.contains(call), "{} calls {call}", path.display());
        }
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn a_copy_and_a_package_render_the_same_as_the_chart_each_time() {
    let dir = tempfile::tempdir().unwrap();
    stdout(Command::new("cp").arg("-a").arg(chart()).arg(dir.path().join("copy")));
    let packaged = stdout(Command::new("helm").args(["package", "copy"]).current_dir(&dir));
    let package = PathBuf::from(packaged.split_whitespace().last().unwrap());
    let expected = stdout(&mut template(&chart(), &[]));
    assert!(expected.contains("kind: DeviceClass"));
    for chart in [chart(), dir.path().join("copy"), package] {
        assert!(stdout(&mut template(&chart, &[])) == expected, "{}", chart.display());
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn without_the_controller_the_classes_keep_their_crds_and_their_fence() {
    let all = render(&["--set=controller.enabled=false"]);
    for name in ["acceleratorclasses.polydra.dev", "acceptanceruns.polydra.dev"] {
        assert_eq!(
            named(&all, "CustomResourceDefinition", name)["metadata"]["annotations"],
            json!({
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                "kustomize.toolkit.fluxcd.io/prune": "disabled",
            })
        );
    }
    named(&all, "ValidatingAdmissionPolicyBinding", "polydra-canaries");
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn a_job_whose_pod_changes_gets_a_new_name() {
    let jobs = |flags: &[&str]| -> Vec<Value> {
        let all = render(&[&["--set=controller.enabled=false"], flags].concat());
        all.into_iter().filter(|object| object["kind"] == "Job").collect()
    };
    let (before, after) = (jobs(&[]), jobs(&["--set=image.tag=next"]));
    assert!(before.len() >= 3);
    for job in &before {
        let name = &job["metadata"]["name"];
        assert!(after.iter().all(|other| other["metadata"]["name"] != *name), "{name}");
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn asking_for_the_shipped_classes_fails_a_first_install_but_no_upgrade() {
    let value = "--set=controller.shippedClasses=true";
    let cluster = "--api-versions=v1/Pod,resource.k8s.io/v1/DeviceClass";
    let output = template(&chart(), &[value, cluster]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("polydra new-class NAME"), "{error}");
    for flags in [
        &[value, cluster, "--is-upgrade"][..],
        &[value, cluster, "--api-versions=polydra.dev/v1beta1/AcceleratorClass"],
        &[value],
        &[cluster],
    ] {
        named(&render(flags), "Deployment", "polydra-controller");
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn a_bad_value_is_named() {
    for (flag, named) in [
        ("--set=kubletDir=/x", "kubletDir"),
        ("--set=kubeletDir=relative", "/kubeletDir"),
        ("--set=nodeConfig[0].exclued=x", "exclued"),
        ("--set=updateStrategy.type=Recreate", "/updateStrategy/type"),
        ("--set=env.POLYDRA_KUBELET_DIR=/x", "env.POLYDRA_KUBELET_DIR: the chart sets this"),
    ] {
        let output = template(&chart(), &[flag]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(named), "{flag}: {error}");
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn every_pod_has_the_image_and_only_the_agent_is_tied_to_the_selected_nodes() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let all = render(&[
        "--set=image.registry=mirror.test/team/,imagePullSecrets[0].name=key,nodeSelector.pool=gpu",
        &format!("--set=image.tag=1.2.3,image.digest={digest}"),
    ]);
    for (index, pod) in pods(&all).into_iter().enumerate() {
        assert_eq!(
            pod["containers"][0]["image"],
            format!("mirror.test/team/polydra:1.2.3@{digest}")
        );
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "key"}]));
        assert_eq!(pod["nodeSelector"]["pool"] == "gpu", index == 0);
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn tolerations_priorities_affinity_and_the_update_strategy_can_be_set() {
    let settings = |flags: &[&str]| {
        let all = render(flags);
        let (agent, controller) = (pods(&all)[0], pods(&all)[2]);
        json!([
            named(&all, "DaemonSet", "polydra-node")["spec"]["updateStrategy"],
            agent["tolerations"],
            agent["priorityClassName"],
            controller["affinity"],
            controller["priorityClassName"],
        ])
    };
    let surge =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "10%", "maxUnavailable": 0}});
    assert_eq!(
        settings(&[]),
        json!([surge, [{"operator": "Exists"}], "system-node-critical", null, null])
    );
    assert_eq!(
        settings(&[
            "--set=updateStrategy.type=OnDelete,tolerations[0].key=gpu,priorityClassName=high",
            "--set-json=controller.affinity={\"podAntiAffinity\": {}}",
            "--set=controller.priorityClassName=low",
        ]),
        json!([{"type": "OnDelete"}, [{"key": "gpu"}], "high", {"podAntiAffinity": {}}, "low"])
    );
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn on_openshift_the_agent_may_use_the_privileged_scc_and_no_pod_names_a_user() {
    let served = "--api-versions=security.openshift.io/v1";
    for (flags, is_openshift) in [
        (&[served][..], true),
        (&["--set=openShift=true"], true),
        (&[served, "--set=openShift=false"], false),
        (&[], false),
    ] {
        let all = render(flags);
        let has_scc =
            all.iter().any(|object| object["roleRef"]["name"] == "system:openshift:scc:privileged");
        assert_eq!(has_scc, is_openshift, "{flags:?}");
        let contexts: Vec<_> =
            pods(&all).into_iter().map(|pod| &pod["containers"][0]["securityContext"]).collect();
        let (privileged, restricted) = contexts.split_at(2);
        for context in privileged {
            assert_eq!(context["seLinuxOptions"]["type"] == "spc_t", is_openshift, "{flags:?}");
        }
        for context in restricted {
            assert_eq!(context["runAsNonRoot"], true);
            assert_eq!(context["runAsUser"].is_null(), is_openshift, "{flags:?}");
        }
    }
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn a_job_shuns_dead_nodes_and_other_architectures_and_tolerates_what_the_controller_does() {
    let pool = json!({"key": "CriticalAddonsOnly", "operator": "Exists"});
    let all = render(&[
        "--is-upgrade",
        r#"--set-json=nodeSelector={"kubernetes.io/arch": "amd64", "pool": "gpu"}"#,
        &format!("--set-json=controller.tolerations=[{pool}]"),
    ]);
    let jobs = &pods(&all)[3..];
    assert_eq!(jobs.len(), 4);
    for pod in jobs {
        let tolerations = pod["tolerations"].as_array().unwrap();
        assert!(tolerations.contains(&pool), "{pod}");
        for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
            let unmatched =
                json!({"key": key, "operator": "Equal", "value": "never", "effect": "NoExecute"});
            assert!(tolerations.contains(&unmatched), "{pod}");
        }
        assert_eq!(pod["nodeSelector"]["kubernetes.io/arch"], "amd64");
        let preferred =
            &pod["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        assert!(preferred.to_string().contains("pool"), "{pod}");
    }
}

/// With `--reuse-values`, an upgrade lacks the defaults of the values that are new.
#[test]
#[ignore = "needs helm; hack/test runs it"]
fn one_field_of_the_rolling_update_leaves_the_other_at_its_default() {
    let all = render(&[
        "--set=updateStrategy.rollingUpdate.maxSurge=null",
        "--set=updateStrategy.rollingUpdate.maxUnavailable=0",
    ]);
    assert_eq!(
        named(&all, "DaemonSet", "polydra-node")["spec"]["updateStrategy"]["rollingUpdate"],
        json!({"maxSurge": "10%", "maxUnavailable": 0})
    );
    let all = render(&["--set=minReadySeconds=null"]);
    assert_eq!(named(&all, "DaemonSet", "polydra-node")["spec"]["minReadySeconds"], 10);
}

#[test]
#[ignore = "needs helm; hack/test runs it"]
fn the_mutating_policies_need_the_controller_and_use_the_newest_api_that_is_served() {
    let [beta, stable] =
        ["v1beta1", "v1"].map(|name| format!("admissionregistration.k8s.io/{name}"));
    let [serves_beta, serves_stable] =
        [&beta, &stable].map(|api| format!("--api-versions={api}/MutatingAdmissionPolicy"));
    let versions = |flags: &[&str]| -> Vec<Value> {
        let is_mutating = |object: &Value| object["kind"] == "MutatingAdmissionPolicy";
        let policies = render(flags).into_iter().filter(is_mutating);
        policies.map(|policy| policy["apiVersion"].clone()).collect()
    };
    assert_eq!(versions(&[&serves_beta]), [&*beta; 2]);
    assert_eq!(versions(&[&serves_beta, &serves_stable]), [&*stable; 2]);
    assert_eq!(versions(&[&serves_stable, "--set=controller.enabled=false"]), [""; 0]);
    assert_eq!(versions(&[]), [""; 0]);
    named(&render(&[]), "ValidatingAdmissionPolicyBinding", "polydra-class-resources");
}
