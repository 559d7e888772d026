//! The problems that the agents report, for the checks that pass them on.
//!
//! A problem is prose in an AcceleratorNode's status. One that makes an agent unready starts with
//! the name of the readiness check that fails.

use std::collections::BTreeMap;

use polydra_api::node_status::{NodeProblem, NodeStatus};

use crate::fleet::doctor::facts::Facts;

/// How a problem of the readiness check for the container runtime starts.
pub const RUNTIME_PREFIX: &str = "runtime: ";

pub fn is_about_cdi(problem: &NodeProblem) -> bool {
    problem.family.is_empty()
        && (problem.message.starts_with(RUNTIME_PREFIX) || problem.message.contains("CDI"))
}

/// The nodes that have each problem, so that a fleet with one fault gets one finding. `is_wanted`
/// is given a node's name, its report and one of its problems.
pub fn nodes_by_problem(
    facts: &Facts,
    is_wanted: impl Fn(&str, &NodeStatus, &NodeProblem) -> bool,
) -> BTreeMap<String, Vec<&str>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, report) in facts.objects.each_report() {
        for problem in report.problems.iter().filter(|problem| is_wanted(node, report, problem)) {
            let NodeProblem { family, device, message } = problem;
            let text = match [device, family].into_iter().find(|name| !name.is_empty()) {
                Some(subject) => format!("{subject}: {message}"),
                None => message.clone(),
            };
            nodes.entry(text).or_default().push(node);
        }
    }
    nodes
}
