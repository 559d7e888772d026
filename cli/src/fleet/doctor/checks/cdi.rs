//! Whether the container runtime of each node with accelerators can use our CDI specs.

use std::collections::{BTreeMap, HashSet};

use polydra_model::lenient_version;

use super::problems::{RUNTIME_PREFIX, is_about_cdi, nodes_by_problem};
use crate::fleet::assemble::{NodeObjects, by_node};
use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("cdi"), &facts.objects);
    let problems = nodes_by_problem(facts, |_, _, problem| is_about_cdi(problem));
    let with_problem: HashSet<_> = problems.values().flatten().copied().collect();
    for (message, nodes) in problems {
        // The agent refuses to serve without CDI only under DRA, and then fails this check.
        let status =
            if message.starts_with(RUNTIME_PREFIX) { Status::Failed } else { Status::Warning };
        let message = message.trim_start_matches(RUNTIME_PREFIX);
        let (fault, fix) = message
            .split_once("; ")
            .unwrap_or((message, "turn CDI on in the runtime; see docs/install.md"));
        check.add_for(nodes, status, fault, fix);
    }
    check.needs(&objects.reports, "acceleratornodes");
    let mut runtimes = BTreeMap::<_, Vec<_>>::new();
    for (name, NodeObjects { node, report, .. }) in by_node(objects, &facts.kinds) {
        let of_node = node.map(|node| &node.status.node_info.container_runtime_version);
        let runtime = of_node.or(report.map(|report| &report.container_runtime_version));
        let has_accelerators = report.is_some()
            || node.is_some_and(|node| !facts.kinds.unreported(node, None).is_empty());
        if let Some(runtime) = runtime.filter(|_| has_accelerators && !with_problem.contains(name))
        {
            runtimes.entry((runtime.as_str(), report.is_some())).or_default().push(name);
        }
    }
    for ((runtime, has_agent), nodes) in runtimes {
        check_runtime(&mut check, runtime, has_agent, &nodes);
    }
    check.findings
}

/// Rates a runtime, such as `containerd://2.1.0`, by its name and version.
fn check_runtime(check: &mut Check, runtime: &str, has_agent: bool, nodes: &[&str]) {
    let (name, version) = runtime.split_once("://").unwrap_or((runtime, ""));
    let is_before = |release| lenient_version(version) < lenient_version(release);
    let mut add = |status, verdict: &str, fix: &str| {
        check.add_for(nodes, status, format!("{runtime} {verdict}"), fix);
    };
    match name {
        "containerd" if is_before("1.7.16") => {
            add(Status::Failed, "cannot read our CDI specs", "upgrade it to 1.7.16 or later");
        }
        "cri-o" if is_before("1.30") => {
            add(Status::Failed, "cannot read our CDI specs", "upgrade it to 1.30 or later");
        }
        "cri-o" => add(Status::Ok, "always has CDI on", ""),
        "containerd" if has_agent => add(Status::Ok, "supports CDI, and no agent finds it off", ""),
        "containerd" if is_before("2") => add(
            Status::Unknown,
            "has CDI off by default, and no agent reports on it",
            "set enable_cdi = true in containerd's config.toml",
        ),
        "containerd" => add(Status::Ok, "has CDI on by default", ""),
        _ => add(
            Status::Warning,
            "is not known to support CDI",
            "use containerd or CRI-O, or device-plugin mode",
        ),
    }
}
