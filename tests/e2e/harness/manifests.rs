//! The chart as those install it who do not use Helm's releases.

use super::*;

/// The output of `helm template`, with the suite's values and then these flags.
pub fn render_chart(flags: &[&str]) -> String {
    let (chart, values) = (repo().join("chart"), repo().join("tests/e2e/values.yaml"));
    let (chart, values) = (chart.to_str().unwrap(), values.to_str().unwrap());
    let kubelet_dir = format!("--set=kubeletDir={}", kubelet_dir());
    let api = format!("--api-versions={}/DeviceClass", *RESOURCE_API);
    let template = ["helm", "template", "polydra", chart, "-n=polydra", "-f", values];
    cluster(&[&template[..], &[&kubelet_dir, &api], flags].concat())
}

/// Gives the installed objects back to Helm when the test ends, and deletes the hooks that kubectl made.
pub fn return_to_helm_afterwards(case: &Case) {
    case.finally(|| {
        kubectl(&["-n=polydra", "delete", "jobs", "--all"]);
        let hooks = cluster(&["helm", "get", "hooks", "polydra", "-n=polydra"]);
        try_kubectl(&["delete", "--ignore-not-found", "-f-"], &hooks).unwrap();
        helm_upgrade(&["--no-hooks"]);
    });
}
