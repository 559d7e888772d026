//! The account of the job that cleans up. `uninstall` shows that it can do its work.

use super::account::*;
use crate::harness::*;

#[test]
fn the_uninstall_job_can_remove_only_what_is_ours() {
    let case = Case::new();
    install_hooks(&case);
    let job = Account::of_chart("polydra-after-uninstall");
    let pool = json!({"name": "other", "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "other.example.com", "allNodes": true, "pool": pool});
    case.apply_globally(&resource("ResourceSlice", &case.namespace, spec));
    let generated = resource("DeviceClass", &case.namespace, json!({}));
    case.apply_globally(&with_metadata(&generated, "labels", json!({"polydra.dev/class": "a"})));

    let delete = |kind: &str, name: &str| {
        let query = format!("dryRun=All&fieldSelector=metadata.name%3D{name}");
        job.kubectl(&["delete", "--raw", &format!("/apis/{}/{kind}?{query}", *RESOURCE_API)], "")
    };
    let patch = |patch: Value| job.patch("node/node2", &patch);
    let label = |key: &str, value: Value| patch(json!({"metadata": {"labels": {key: value}}}));
    let is_refused =
        |answer: Answer| answer.is_err_and(|error| error.contains("uninstall job may"));
    wait_until("the policies to refuse what is another's", || {
        is_refused(delete("resourceslices", &case.namespace))
            && is_refused(delete("deviceclasses", "gpu.polydra.dev"))
            && is_refused(label("kubernetes.io/os", Value::Null))
    });

    let ours = text(&AMD.slices()[0]["metadata"]["name"]);
    assert_contains(&delete("resourceslices", &ours).unwrap(), &ours);
    assert_contains(&delete("deviceclasses", &case.namespace).unwrap(), &case.namespace);
    label("polydra.dev/count.amd", Value::Null).unwrap();
    let taint = json!({"key": "polydra.dev/migrating", "effect": "NoSchedule"});
    for refused in [
        label("polydra.dev/fabric", "a".into()),
        patch(replacing_taints("amd.com/gpu", &[])),
        patch(replacing_taints("polydra.dev/migrating", &[taint])),
        patch(json!({"spec": {"unschedulable": true}})),
        patch(json!({"metadata": {"annotations": {"a": "b"}}})),
    ] {
        assert_refused(refused, "may only remove the agent's labels and taint");
    }

    let status = |flag: &str, condition: Value| {
        let patch = json!({"status": {"conditions": [condition]}}).to_string();
        let node = get(&["node", AMD.name]).to_string();
        job.kubectl(&["patch", "-f-", "--subresource=status", flag, "-p", &patch], &node)
    };
    let without = |name: &str| json!({"type": name, "$patch": "delete"});
    // The node's agent would remove a condition that it has no cause for.
    AMD.stop_agent();
    let ours = json!({"type": "AcceleratorNeedsReboot", "status": "True"});
    let patch = json!({"status": {"conditions": [ours]}}).to_string();
    kubectl(&["patch", "node/node2", "--subresource=status", "-p", &patch]);
    for refused in [without("Ready"), json!({"type": "AcceleratorNeedsReboot", "status": "False"})]
    {
        assert_refused(status("--dry-run=server", refused), "only remove the agent's cond");
    }
    status("--dry-run=none", without("AcceleratorNeedsReboot")).unwrap();
    AMD.start_agent();
}
