//! The rendered chart, applied with kubectl, hooks and all.

use crate::harness::*;

fn device_class_uids() -> String {
    kubectl(&["get", "deviceclasses", "-o=jsonpath={.items[*].metadata.uid}"])
}

#[test]
fn applying_the_rendered_chart_cleans_nothing_up_and_a_second_time_changes_nothing() {
    let case = Case::new();
    return_to_helm_afterwards(&case);
    let installed = || {
        let token = get(&["-n=polydra", "secret/polydra-telemetry"])["data"].clone();
        let nodes = [NVIDIA, AMD].map(|node| (node.slices(), node.polydra_labels()));
        (device_class_uids(), nodes, token)
    };
    // The labels may still be catching up with the hardware that an earlier test put back.
    for (node, label) in [(NVIDIA, "count.nvidia"), (AMD, "count.amd")] {
        await_eq(|| node.polydra_labels()[label].clone(), "8");
    }
    let before = installed();

    try_kubectl(&["apply", "-f-"], &render_chart(&[])).unwrap();
    let clean_up = "-l=app.kubernetes.io/component=after-uninstall";
    kubectl(&["-n=polydra", "wait", "job", clean_up, "--for=condition=Complete", "--timeout=2m"]);
    assert_eq!(installed(), before);

    let outcomes = try_kubectl(&["apply", "-f-"], &render_chart(&[])).unwrap();
    // kubectl restates the order of a list that the controller has added to. The diff shows that to
    // change nothing.
    let is_settled = |line: &&str| {
        line.ends_with(" unchanged") || line.ends_with("/polydra-canaries configured")
    };
    assert_eq!(outcomes.lines().filter(|line| !is_settled(line)).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(try_kubectl(&["diff", "-f-"], &render_chart(&[])), Ok(String::new()));

    // Under any other name, kubectl would go on owning these fields beside Helm in later tests.
    let server_side = ["--server-side", "--field-manager=helm", "-f-"];
    // Only under its own name does kubectl take over the client-side fields without being forced.
    let take_over = [&["apply", "--force-conflicts"], &server_side[..]].concat();
    try_kubectl(&take_over, &render_chart(&[])).unwrap();
    let difference = try_kubectl(&[&["diff"], &server_side[..]].concat(), &render_chart(&[]));
    assert_eq!(difference, Ok(String::new()));
    assert_eq!(installed(), before);
}

#[test]
fn deleting_the_rendered_chart_spares_the_classes_and_the_runs() {
    let _case = Case::new();
    let delete = ["delete", "--dry-run=server", "--ignore-not-found", "-f-"];
    let outcomes = try_kubectl(&delete, &render_chart(&[])).unwrap_err();
    let refused: Vec<_> = outcomes.lines().filter(|line| line.contains("denied request")).collect();
    assert_eq!(refused.len(), 2, "{outcomes}");
    for name in ["acceleratorclasses.polydra.dev", "acceptanceruns.polydra.dev"] {
        assert_contains(&refused.concat(), name);
    }
}
