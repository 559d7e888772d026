//! The releases of the API server and the kubelets.

use polydra_model::lenient_version;

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, version) = (Check::new("version"), &facts.version);
    match &facts.objects.dra_version {
        _ if lenient_version(version) < lenient_version("1.30") => {
            check.add(
                Status::Failed,
                format!("Kubernetes {version} is too old"),
                "upgrade to 1.30 or later",
            );
        }
        None => check.add(
            Status::Info,
            format!("Kubernetes {version} serves no DRA, so devices go through the device plugin"),
            "for claims, upgrade to 1.34.2 or later; on 1.32 and 1.33, turn on the gate \
             DynamicResourceAllocation and resource.k8s.io/v1beta1",
        ),
        Some(api) => check.add(Status::Ok, format!("Kubernetes {version} serves {api}"), ""),
    }
    if facts.objects.dra_version.is_some() && check.needs(&facts.objects.nodes, "nodes") {
        let with_kubelet = |from, below| {
            let releases = lenient_version(from)..lenient_version(below);
            let nodes = facts.objects.nodes.items().iter().filter(move |node| {
                releases.contains(&lenient_version(&node.status.node_info.kubelet_version))
            });
            nodes.map(|node| &node.metadata.name)
        };
        check.add_for(
            with_kubelet("1.34.0", "1.34.2"),
            Status::Failed,
            "kubelets 1.34.0 and 1.34.1 deadlock once a DRA driver has been idle for 30 minutes",
            "upgrade these kubelets to 1.34.2 or later",
        );
        check.add_for(
            with_kubelet("1.0", "1.32"),
            Status::Info,
            "kubelets before 1.32 cannot prepare claims, and use the device plugin",
            "upgrade these kubelets to 1.34.2 or later",
        );
    }
    check.findings
}
