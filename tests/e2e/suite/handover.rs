//! Which deletions the policy `polydra-handover` refuses, on pods whose statuses the test writes.

use crate::harness::*;

const LONG_AGO: &str = "2001-01-01T00:00:00Z";

/// An agent's pod that no kubelet runs. Like a DaemonSet's, it names its node in its affinity.
fn create_agent(case: &Case, name: &str, node: &str, is_scheduled: bool) -> Value {
    let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let terms = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
    let labels =
        json!({"app.kubernetes.io/name": "polydra", "app.kubernetes.io/component": "node"});
    case.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels},
        "spec": {
            "nodeName": if is_scheduled { node } else { "" },
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
            "containers": [{"name": "node", "image": "none"}],
        },
    }));
    case.pod(name)["metadata"]["creationTimestamp"].clone()
}

fn set_ready(case: &Case, pod: &str, started: &Value, ready: &str, since: &Value) {
    let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": since});
    let status = json!({"status": {"startTime": started, "conditions": [condition]}}).to_string();
    case.kubectl(&["patch", "pod", pod, "--subresource=status", "-p", &status]);
}

#[test]
fn an_agent_that_has_served_cannot_be_deleted_while_its_successor_is_unready() {
    let case = Case::new();
    let namespace = format!("-n={}", case.namespace);
    let policy = render_chart(&[&namespace, "--show-only=templates/handover-policy.yaml"]);
    let policy = policy.replace("polydra-handover", &case.namespace);
    try_kubectl(&["create", "-f-"], &policy).unwrap();
    case.finally(move || drop(try_kubectl(&["delete", "-f-"], &policy)));
    case.finally(move || drop(kubectl(&[&namespace, "delete", "pods", "--all", "--force"])));

    // Kubernetes deletes a pod after about a minute if its node has no Node object.
    for node in ["absent", "elsewhere"] {
        case.apply_globally(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}),
        );
    }
    create_agent(&case, "old", "absent", true);
    create_agent(&case, "neighbour", "elsewhere", true);
    // Creation times are whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let now = create_agent(&case, "new", "absent", false);
    let long_ago = json!(LONG_AGO);
    let is_refused = |pod: &str, flags: &[&str]| {
        let answer =
            case.try_kubectl(&[&["delete", "pod", pod, "--dry-run=server"], flags].concat(), "");
        answer.inspect_err(|error| assert_contains(error, "until its successor new")).is_err()
    };

    for pod in ["old", "neighbour"] {
        set_ready(&case, pod, &long_ago, "False", &now);
    }
    wait_until("the policy to hold", || is_refused("old", &[]));
    assert!(!is_refused("old", &["--force"]));
    assert!(!is_refused("neighbour", &[]) && !is_refused("new", &[]));

    set_ready(&case, "old", &now, "False", &now);
    assert!(!is_refused("old", &[]), "it has never been ready");
    set_ready(&case, "old", &long_ago, "False", &json!("2002-01-01T00:00:00Z"));
    assert!(!is_refused("old", &[]), "its node went down long before the upgrade");
    set_ready(&case, "old", &long_ago, "True", &long_ago);
    assert!(is_refused("old", &[]));

    set_ready(&case, "new", &now, "True", &now);
    wait_until("a ready successor to release it", || !is_refused("old", &[]));

    // A kubelet that has just restarted calls the successor ready, whatever its state.
    let later = json!("2101-01-01T00:00:00Z");
    set_ready(&case, "new", &now, "True", &later);
    set_ready(&case, "old", &long_ago, "True", &later);
    wait_until("a recovery in the same moment to keep it", || is_refused("old", &[]));
    // Only the successor can end that, and only the word of its running container counts.
    let mark = |container_started: &Value, at: &Value| {
        let passed = json!({
            "type": "polydra.dev/ChecksPassed", "status": "True", "lastTransitionTime": at,
        });
        let container = json!({
            "name": "node", "image": "none", "imageID": "", "ready": true, "restartCount": 0,
            "state": {"running": {"startedAt": container_started}},
        });
        let status = json!({"status": {"conditions": [passed], "containerStatuses": [container]}});
        case.kubectl(&["patch", "pod/new", "--subresource=status", "-p", &status.to_string()]);
    };
    mark(&now, &now);
    wait_until("the successor's mark to release it", || !is_refused("old", &[]));
    set_ready(&case, "new", &now, "False", &later);
    wait_until("a marked successor that is unready to keep it", || is_refused("old", &[]));
    set_ready(&case, "new", &now, "True", &later);
    wait_until("its recovery to release it", || !is_refused("old", &[]));
    mark(&later, &now);
    wait_until("the mark of an earlier container to keep it", || is_refused("old", &[]));
    set_ready(&case, "new", &now, "True", &now);
    wait_until("a recovery long afterwards to release it", || !is_refused("old", &[]));
    set_ready(&case, "old", &long_ago, "False", &now);
    assert!(is_refused("old", &[]), "only the node controller has called it unready");
    for (since, is_kept) in [(&now, true), (&long_ago, false)] {
        let failed =
            json!({"type": "ContainersReady", "status": "False", "lastTransitionTime": since});
        let status = json!({"status": {"conditions": [failed]}}).to_string();
        case.kubectl(&["patch", "pod/old", "--subresource=status", "-p", &status]);
        assert_eq!(is_refused("old", &[]), is_kept, "its container failed at {since}");
    }
}
