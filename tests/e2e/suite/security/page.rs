//! Holds docs/security.md to what is installed.

use std::collections::BTreeSet;
use std::fs;

use super::account::*;
use crate::harness::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    /// The namespace, or `all`.
    scope: String,
    /// The resource, with any `:NAME`.
    resource: String,
    verb: String,
}

fn page() -> String {
    fs::read_to_string(repo().join("docs/security.md")).unwrap()
}

/// The cells of the first table after the account's name.
fn table_of(page: &str, account: &str) -> Vec<Vec<String>> {
    let (_, rest) = page.split_once(&format!("account `{account}`")).unwrap();
    let is_row = |line: &&str| line.starts_with('|');
    let rows = rest.lines().skip_while(|line| !is_row(line)).take_while(is_row).skip(2);
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim().replace('`', "")).collect())
        .collect()
}

fn documented(page: &str, account: &str) -> BTreeSet<Permission> {
    let mut all = BTreeSet::new();
    for row in table_of(page, account) {
        for resource in row[0].split(", ") {
            all.extend(row[1].split(", ").map(|verb| Permission {
                scope: row[2].clone(),
                resource: resource.into(),
                verb: verb.into(),
            }));
        }
    }
    all
}

/// What the API server says that the account may do there.
fn allowed_in(account: &str, namespace: &str) -> BTreeSet<(String, String)> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": namespace},
    });
    let args = ["create", "--raw", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "-f-"];
    let answer = Account::of_chart(account).kubectl(&args, &review.to_string()).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let strings =
        |list: &Value| list.as_array().into_iter().flatten().map(text).collect::<Vec<_>>();
    let mut all = BTreeSet::new();
    for rule in answer["status"]["resourceRules"].as_array().unwrap() {
        let names = strings(&rule["resourceNames"]).join(":");
        for resource in strings(&rule["resources"]) {
            let resource = if names.is_empty() { resource } else { format!("{resource}:{names}") };
            all.extend(strings(&rule["verbs"]).into_iter().map(|verb| (resource.clone(), verb)));
        }
    }
    all
}

#[test]
fn each_account_has_the_permissions_on_the_page_and_no_other() {
    let case = Case::new();
    // Only an upgraded release has the controller's hook.
    helm_upgrade(&[]);
    install_hooks(&case);
    let (page, anyones) = (page(), allowed_in("unknown", &case.namespace));
    for name in ["node", "controller", "controller-once", "before-uninstall", "after-uninstall"] {
        let account = format!("polydra-{name}");
        let everywhere = allowed_in(&account, &case.namespace);
        let in_only = |namespace| &allowed_in(&account, namespace) - &everywhere;
        let scopes = [
            ("all", &everywhere - &anyones),
            ("default", in_only("default")),
            ("own", in_only("polydra")),
        ];
        let mut granted = BTreeSet::new();
        for (scope, allowed) in scopes {
            granted.extend(allowed.into_iter().map(|(resource, verb)| Permission {
                scope: scope.into(),
                resource,
                verb,
            }));
        }
        let documented = documented(&page, &account);
        let (more, fewer) = (&granted - &documented, &documented - &granted);
        assert!(more.is_empty() && fewer.is_empty(), "{account} has {more:?} and lacks {fewer:?}");
    }
}

#[test]
fn the_controller_is_restricted_and_the_agent_shares_no_namespace_with_the_host() {
    let case = Case::new();
    kubectl(&[
        "label",
        "namespace",
        &case.namespace,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let admit = |workload: &Value| {
        let mut spec = workload["spec"]["template"]["spec"].clone();
        for field in ["serviceAccount", "serviceAccountName"] {
            spec[field] = "default".into();
        }
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        case.try_kubectl(&["create", "--dry-run=server", "-f-"], &pod.to_string())
    };
    let agent = get(&["-n=polydra", "daemonset/polydra-node"]);
    let is_refused =
        |answer: &Answer| answer.as_ref().is_err_and(|text| text.contains("PodSecurity"));
    let refusal = wait_for("the level to hold", || admit(&agent), is_refused).unwrap_err();
    assert!(!refusal.contains("host namespaces") && !refusal.contains("hostPort"), "{refusal}");

    let volumes = agent["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
    let mounted: Vec<_> =
        volumes.iter().filter_map(|volume| volume["hostPath"]["path"].as_str()).collect();
    let (plugin, registry) = ("/plugins/polydra.dev", "/plugins_registry");
    let [plugin, registry] = [plugin, registry].map(|dir| kubelet_dir() + dir);
    assert_eq!(
        mounted,
        ["/", "/dev", &plugin, &registry, "/var/lib/kubelet/device-plugins", "/var/run/cdi"]
    );

    let jobs: Vec<_> = hooks().into_iter().filter(|object| object["kind"] == "Job").collect();
    assert!(jobs.len() >= 3, "{jobs:?}");
    for workload in jobs.iter().chain([&get(&["-n=polydra", "deployment/polydra-controller"])]) {
        admit(workload).unwrap();
    }
}

#[test]
fn every_test_that_the_page_names_exists() {
    let page = page();
    // Each is a link to its file: [`NAME`](../FILE).
    let links =
        page.split("[`").skip(1).filter_map(|rest| rest.split_once(')')?.0.split_once("`](../"));
    let tests: Vec<_> = links.filter(|(_, file)| file.ends_with(".rs")).collect();
    assert!(tests.len() > 20, "{tests:?}");
    for (name, file) in tests {
        let source = fs::read_to_string(repo().join(file)).unwrap();
        assert!(source.contains(&format!("fn {name}()")), "{file} has no test {name}");
    }
}
