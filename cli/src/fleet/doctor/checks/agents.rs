//! Whether an agent runs and is ready on each node, and what problems the agents report.

use std::collections::HashSet;

use polydra_api::node_status::{NodeProblem, NodeStatus};

use super::autoscalers;
use super::problems::{is_about_cdi, nodes_by_problem};
use crate::cluster::Access;
use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};
use crate::fleet::format::counted;

const SEE_LOGS: &str = "see kubectl describe pod and kubectl logs of the node's agent";
/// How the problem of each readiness check starts, and its fix.
const READINESS_FIXES: [(&str, &str); 4] = [
    (
        "registration: ",
        "check that the chart value kubeletDir is the kubelet's --root-dir, and that the kubelet \
         has DRA on",
    ),
    (
        "device-plugin: ",
        "check that the chart value devicePluginDir is where the kubelet has kubelet.sock",
    ),
    ("slices: ", SEE_LOGS),
    ("ledger: ", "see the ledger in docs/operations.md"),
];

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects, pods) = (Check::new("agents"), &facts.objects, facts.agents.items());
    if matches!(objects.reports, Access::Missing) {
        check.add(
            Status::Warning,
            "the cluster has no AcceleratorNode resource",
            "install or upgrade the chart",
        );
    }
    check.needs(&objects.reports, "acceleratornodes");
    if check.needs(&facts.agents, "the agents' pods") && pods.is_empty() {
        let fix =
            "helm install polydra ./chart -n polydra --create-namespace; or give --agent-namespace";
        check.add(Status::Failed, "no agent runs", fix);
    }
    let with_pod: HashSet<_> = pods.iter().map(|pod| pod.spec.node_name.as_str()).collect();
    let ready: HashSet<_> =
        pods.iter().filter(|pod| pod.is_ready()).map(|pod| &*pod.spec.node_name).collect();
    let unready = with_pod.iter().filter(|node| !node.is_empty() && !ready.contains(*node));
    check.add_for(unready, Status::Failed, "the agent is not ready", SEE_LOGS);
    let unbound = pods.iter().filter(|pod| !pod.is_bound()).map(|pod| &pod.metadata.name);
    check.add_for(unbound, Status::Warning, "these agents have no node yet", SEE_LOGS);
    let with_devices = objects.each_report().filter(|(_, report)| !report.devices.is_empty());
    let with_devices = with_devices.map(|(node, _)| node);
    check.add_for(
        with_devices.filter(|node| !pods.is_empty() && !with_pod.contains(node)),
        Status::Failed,
        "the agent has left these nodes, whose AcceleratorNodes are out of date",
        "check the chart values nodeSelector and affinity; if it is meant to be gone, kubectl \
         delete acceleratornode NODE",
    );
    add_problems(facts, &mut check);
    let nodes = counted(ready.len(), "node");
    check.or_ok(format!("ready and registered with the kubelet on {nodes}"))
}

/// Passes on the agents' problems. Those about CDI, an autoscaler or a family's state are left to
/// the checks for these.
fn add_problems(facts: &Facts, check: &mut Check) {
    let objections = autoscalers::objections(facts);
    let has_no_other_check = |node: &str, report: &NodeStatus, problem: &NodeProblem| {
        !is_about_cdi(problem)
            && objections.get(node).is_none_or(|objection| !problem.message.starts_with(objection))
            && report.families.iter().all(|family| family.message != problem.message)
    };
    for (message, nodes) in nodes_by_problem(facts, has_no_other_check) {
        match READINESS_FIXES.iter().find(|(prefix, _)| message.starts_with(prefix)) {
            Some((_, fix)) => check.add_for(nodes, Status::Failed, message, *fix),
            None => check.add_for(
                nodes,
                Status::Warning,
                message,
                "see kubectl get acceleratornode NODE -o yaml, and docs/operations.md",
            ),
        }
    }
}
