use std::collections::BTreeSet;

use super::super::plan::workloads::DraResources;
use super::super::plan::{NodePlan, Outcome};
use super::Target::{DevicePlugin, Dra, Vendor};
use super::*;

fn plan(case: &Case, goal: &Goal, through_dra: &[&str]) -> NodePlan {
    let resources = through_dra.iter().map(|&name| name.into()).collect();
    NodePlan::new(
        goal,
        &case.view(),
        &DraResources { resources, waits_for_the_kubelet: true },
        true,
    )
}

fn stranded(plan: &NodePlan) -> Vec<&str> {
    plan.stranded.iter().map(|stranded| stranded.workload.as_str()).collect()
}

fn pod(name: &str, resource: &str) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
    json!({"metadata": {"namespace": "ml", "name": name}, "spec": {"containers": [container]}})
}

#[test]
fn old_manifests_are_stranded_on_dra_unless_a_class_carries_their_resource() {
    let mut case = Case::taken_over("device-plugin");
    case.pods = vec![pod("one", "acme.com/gpu"), pod("two", "acme.com/gpu"), pod("web", "cpu")];
    for pod in &mut case.pods[..2] {
        let owner = json!({"kind": "ReplicaSet", "name": "serve-5d4", "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["labels"] = json!({"pod-template-hash": "5d4"});
    }
    let refused = plan(&case, &goal(Dra), &[]);
    assert_eq!(
        (stranded(&refused), refused.outcome),
        (vec!["Deployment ml/serve"], Outcome::Skipped)
    );
    assert_eq!(plan(&case, &Goal { force: true, ..goal(Dra) }, &[]).outcome, Outcome::Pending);
    case.status["kubeletPreparesExtendedResources"] = true.into();
    let carried = plan(&case, &goal(Dra), &["acme.com/gpu"]);
    assert_eq!(carried.outcome, Outcome::Pending);
    assert!(carried.notes[0].contains("five minutes"));
}

#[test]
fn old_manifests_are_stranded_unless_the_kubelet_is_known_to_prepare_their_resource() {
    let mut case = Case::taken_over("device-plugin");
    case.pods = vec![pod("old", "acme.com/gpu")];
    for (kubelet, prepares, outcome) in [
        ("v1.34.3", Some(false), Outcome::Skipped),
        ("v1.36.3", Some(false), Outcome::Skipped),
        ("v1.35.6", None, Outcome::Skipped),
        ("v1.34.3", Some(true), Outcome::Pending),
        ("v1.36.3", None, Outcome::Pending),
    ] {
        case.node["status"]["nodeInfo"] = json!({"kubeletVersion": kubelet});
        case.status["kubeletPreparesExtendedResources"] = prepares.into();
        let plan = plan(&case, &goal(Dra), &["acme.com/gpu"]);
        let blames_kubelet =
            plan.stranded.iter().any(|stranded| stranded.reason.contains("kubelet"));
        assert_eq!(
            (plan.outcome, blames_kubelet),
            (outcome, outcome == Outcome::Skipped),
            "{kubelet}"
        );
    }
}

#[test]
fn a_takeover_strands_what_asks_for_a_resource_that_we_do_not_offer() {
    let mut case = Case::with_vendor();
    case.pods = vec![pod("whole", "acme.com/gpu"), pod("part", "acme.com/core")];
    assert_eq!(stranded(&plan(&case, &goal(DevicePlugin), &[])), ["Pod ml/part"]);
}

#[test]
fn leaving_dra_strands_the_users_of_our_claims_only() {
    let mut case = Case::taken_over("dra");
    for (name, claim) in [("ours", "gpus"), ("other", "nics")] {
        let mut pod = pod(name, "cpu");
        pod["status"] =
            json!({"resourceClaimStatuses": [{"name": "a", "resourceClaimName": claim}]});
        case.pods.push(pod);
    }
    case.pods.push(pod("old", "acme.com/gpu"));
    case.device("DRA", json!({"namespace": "ml", "claim": "gpus"}));
    case.device("DRA", json!({"namespace": "ml", "claim": "old-extended-resources"}));
    for to in [DevicePlugin, Vendor] {
        assert_eq!(stranded(&plan(&case, &goal(to), &[])), ["Pod ml/ours"]);
    }
    assert_eq!(plan(&case, &goal(Dra), &[]).outcome, Outcome::Done);
}

#[test]
fn force_does_not_get_past_a_blocker() {
    type Change = fn(&mut Case);
    let changes: [(Change, &str); 5] = [
        (|case| case.family(json!({"refusals": ["replicas"]})), "acme: replicas"),
        (|case| case.family(json!({"draDrivers": ["gpu.acme.com"]})), "gpu.acme.com"),
        (|case| case.status = json!({"mode": "new"}), "upgrade polydra"),
        (|case| case.taint("mine"), "the value mine"),
        (
            |case| {
                case.node["status"]["conditions"] = json!([{"type": "Ready", "status": "Unknown"}])
            },
            "not Ready",
        ),
    ];
    for (change, cause) in changes {
        let mut case = Case::with_vendor();
        change(&mut case);
        let plan = plan(&case, &Goal { force: true, ..goal(Dra) }, &[]);
        assert!(plan.outcome == Outcome::Skipped && plan.message.contains(cause), "{plan:?}");
    }
}

#[test]
fn a_hand_back_to_nobody_needs_force() {
    let mut case = Case::taken_over("device-plugin");
    case.set["spec"]["template"]["spec"]["nodeSelector"]["pool"] = "elsewhere".into();
    assert!(plan(&case, &goal(Vendor), &[]).message.contains("no vendor's DaemonSet would return"));
    assert_eq!(plan(&case, &Goal { force: true, ..goal(Vendor) }, &[]).outcome, Outcome::Pending);
}

#[test]
fn the_newest_class_decides_whether_a_resource_is_ours() {
    let class = |resource: &str, driver: &str, year: u32| {
        let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
        typed(&json!({
            "metadata": {"name": driver, "creationTimestamp": format!("{year}-01-01T00:00:00Z")},
            "spec": {"extendedResourceName": resource, "selectors": [selector]},
        }))
    };
    let classes = [
        class("a/lost", "acme.com", 2026),
        class("a/lost", "polydra.dev", 2025),
        class("a/won", "polydra.dev", 2026),
        class("a/won", "acme.com", 2025),
    ];
    assert_eq!(DraResources::new(&classes, None).resources, BTreeSet::from(["a/won".to_owned()]));
}

#[test]
fn a_plugin_that_is_a_service_of_the_host_comes_with_the_way_to_stop_it() {
    let mut case = Case::with_vendor();
    case.status["families"][0]["daemonSets"] = json!([]);
    assert!(plan(&case, &goal(DevicePlugin), &[]).notes[0].ends_with("is yours to stop"));
    case.node["status"]["nodeInfo"] = json!({"osImage": "Acme OS"});
    assert!(plan(&case, &goal(DevicePlugin), &[]).notes[0].ends_with("to stop: run acmectl stop"));
}

#[test]
fn a_node_that_its_autoscaler_would_count_as_unready_moves_to_dra_only_by_force() {
    for label in ["k8s.amazonaws.com/accelerator", "karpenter.sh/nodepool"] {
        let mut case = Case::with_vendor();
        case.node["metadata"]["labels"][label] = "gpus".into();
        let refused = plan(&case, &goal(Dra), &[]);
        assert!(
            refused.outcome == Outcome::Skipped && refused.message.contains("in DRA mode"),
            "{refused:?}"
        );
        assert_eq!(plan(&case, &Goal { force: true, ..goal(Dra) }, &[]).outcome, Outcome::Pending);
        assert_eq!(plan(&case, &goal(DevicePlugin), &[]).outcome, Outcome::Pending);
    }
    let mut case = Case::taken_over("device-plugin");
    case.node["metadata"]["labels"]["karpenter.sh/nodepool"] = "gpus".into();
    case.node["metadata"]["labels"]["karpenter.sh/initialized"] = "true".into();
    let allowed = plan(&case, &goal(Dra), &[]);
    assert!(
        allowed.outcome == Outcome::Pending && allowed.notes[0].contains("Karpenter"),
        "{allowed:?}"
    );
}
