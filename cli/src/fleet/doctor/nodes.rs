//! Each node's runtime, agent and rivals.

use std::collections::{BTreeMap, HashSet};

use super::{Check, Facts, Finding, Status, autoscalers, release};
use crate::cluster::Access;
use crate::fleet::objects::{Node, Problem, Report};
use crate::fleet::words::counted;
use crate::fleet::{assemble, plugins};

const LOGS: &str = "see kubectl describe pod and kubectl logs of the node's agent";
/// An agent begins a problem with the name of its readiness check.
const CHECKS: [(&str, &str); 4] = [
    (
        "registration: ",
        "check that the chart value kubeletDir is the kubelet's --root-dir, and that the kubelet \
         has DRA on",
    ),
    (
        "device-plugin: ",
        "check that the chart value devicePluginDir is where the kubelet has kubelet.sock",
    ),
    ("slices: ", LOGS),
    ("ledger: ", "see the ledger in docs/operations.md"),
];

fn is_of_cdi(problem: &Problem) -> bool {
    problem.family.is_empty()
        && (problem.message.starts_with("runtime: ") || problem.message.contains("CDI"))
}

/// The nodes that have each problem, so that a fleet with one fault has one finding.
fn problems<'a>(
    facts: &Facts<'a>,
    counts: impl Fn(&Report, &Problem) -> bool,
) -> BTreeMap<String, Vec<&'a str>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for report in facts.objects.reports.items() {
        for own in report.status.problems.iter().filter(|own| counts(report, own)) {
            let of = [&own.device, &own.family].into_iter().find(|name| !name.is_empty());
            let text =
                of.map_or_else(|| own.message.clone(), |of| format!("{of}: {}", own.message));
            all.entry(text).or_default().push(report.metadata.name.as_str());
        }
    }
    all
}

pub fn cdi(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("cdi"), facts.objects);
    let faults = problems(facts, |_, problem| is_of_cdi(problem));
    let faulty: HashSet<_> = faults.values().flatten().copied().collect();
    for (message, nodes) in faults {
        // Only under DRA does the agent refuse to serve.
        let status =
            if message.starts_with("runtime: ") { Status::Failed } else { Status::Warning };
        let message = message.trim_start_matches("runtime: ");
        let (what, fix) = message
            .split_once("; ")
            .unwrap_or((message, "turn CDI on in the runtime; see docs/install.md"));
        check.add_for(nodes, status, what, fix);
    }
    check.needs(&objects.reports, "acceleratornodes");
    let mut runtimes = BTreeMap::<_, Vec<_>>::new();
    for (name, host) in assemble::hosts(objects, facts.kinds) {
        let of_node = host.node.map(|own| &own.status.node_info.container_runtime_version);
        let runtime = of_node.or(host.report.map(|own| &own.container_runtime_version));
        let matters =
            host.report.is_some() || host.node.is_some_and(|own| has_accelerators(own, facts));
        if let Some(runtime) = runtime.filter(|_| matters && !faulty.contains(name)) {
            runtimes.entry((runtime.as_str(), host.report.is_some())).or_default().push(name);
        }
    }
    for ((runtime, has_agent), nodes) in runtimes {
        let (kind, version) = runtime.split_once("://").unwrap_or((runtime, ""));
        let (status, what, fix) = match (kind, release(version)) {
            ("containerd", own) if own < (1, 7, 16) => {
                (Status::Failed, "cannot read our CDI specs", "upgrade it to 1.7.16 or later")
            }
            ("cri-o", own) if own < (1, 30, 0) => {
                (Status::Failed, "cannot read our CDI specs", "upgrade it to 1.30 or later")
            }
            ("cri-o", _) => (Status::Ok, "always has CDI on", ""),
            ("containerd", _) if has_agent => {
                (Status::Ok, "supports CDI, and no agent finds it off", "")
            }
            ("containerd", (2.., ..)) => (Status::Ok, "has CDI on by default", ""),
            ("containerd", _) => (
                Status::Unknown,
                "has CDI off by default, and no agent reports on it",
                "set enable_cdi = true in containerd's config.toml",
            ),
            _ => (
                Status::Warning,
                "is not known to support CDI",
                "use containerd or CRI-O, or device-plugin mode",
            ),
        };
        check.add_for(nodes, status, format!("{runtime} {what}"), fix);
    }
    check.1
}

fn has_accelerators(node: &Node, facts: &Facts) -> bool {
    !plugins::unreported(node, None, facts.kinds).is_empty()
}

pub fn agents(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects, pods) = (Check::new("agents"), facts.objects, facts.agents.items());
    if matches!(objects.reports, Access::Missing) {
        check.add(
            Status::Warning,
            "the cluster has no AcceleratorNode resource",
            "install or upgrade the chart",
        );
    }
    check.needs(&objects.reports, "acceleratornodes");
    let with_pod: HashSet<_> = pods.iter().map(|pod| pod.spec.node_name.as_str()).collect();
    let ready: HashSet<_> =
        pods.iter().filter(|pod| pod.is_ready()).map(|pod| &*pod.spec.node_name).collect();
    if check.needs(facts.agents, "the agents' pods") && pods.is_empty() {
        let fix =
            "helm install polydra ./chart -n polydra --create-namespace; or give --agent-namespace";
        check.add(Status::Failed, "no agent runs", fix);
    }
    let unready = with_pod.iter().filter(|node| !node.is_empty() && !ready.contains(*node));
    check.add_for(unready, Status::Failed, "the agent is not ready", LOGS);
    let unplaced =
        pods.iter().filter(|pod| pod.spec.node_name.is_empty()).map(|pod| &pod.metadata.name);
    check.add_for(unplaced, Status::Warning, "these agents have no node yet", LOGS);
    let reports = objects.reports.items().iter().filter(|own| !own.status.devices.is_empty());
    check.add_for(
        reports
            .map(|own| &*own.metadata.name)
            .filter(|node| !pods.is_empty() && !with_pod.contains(node)),
        Status::Failed,
        "the agent has left these nodes, whose AcceleratorNodes are out of date",
        "check the chart values nodeSelector and affinity; if it is meant to be gone, kubectl \
         delete acceleratornode NODE",
    );
    // Other checks tell of an autoscaler, and of a family that is fenced or being taken over.
    let objections = autoscalers::objections(facts);
    let is_told = |report: &Report, own: &Problem| {
        let objection = objections.get(report.metadata.name.as_str());
        is_of_cdi(own)
            || objection.is_some_and(|objection| own.message.starts_with(objection))
            || report.status.families.iter().any(|family| family.message == own.message)
    };
    for (message, nodes) in problems(facts, |report, own| !is_told(report, own)) {
        match CHECKS.iter().find(|(start, _)| message.starts_with(start)) {
            Some((_, fix)) => check.add_for(nodes, Status::Failed, message, *fix),
            None => check.add_for(
                nodes,
                Status::Warning,
                message,
                "see kubectl get acceleratornode NODE -o yaml, and docs/operations.md",
            ),
        }
    }
    check
        .or_ok(format!("ready and registered with the kubelet on {}", counted(ready.len(), "node")))
}

pub fn rivals(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("rivals"), facts.objects);
    let mut states = BTreeMap::<_, Vec<_>>::new();
    for report in objects.reports.items() {
        for own in &report.status.families {
            states
                .entry((&own.state, &own.name, &own.message))
                .or_default()
                .push(&report.metadata.name);
        }
    }
    for ((state, family, message), nodes) in states {
        let (status, what, fix) = match state.as_str() {
            "Fenced" => (
                Status::Failed,
                "has a second plugin, which can give out devices that we have",
                "take the vendor's plugin off these nodes, or hand them back with polydra migrate",
            ),
            "TakingOver" => (
                Status::Warning,
                "waits to be taken over",
                "mend what it waits for, or run polydra migrate again",
            ),
            "HandingBack" => (
                Status::Warning,
                "waits to be handed back",
                "end the pods that hold its devices through claims",
            ),
            "LeftToVendor" => (
                Status::Info,
                "is left to its vendor's driver",
                "to take it over, see polydra migrate --help",
            ),
            _ => continue,
        };
        let why = if message.is_empty() { String::new() } else { format!(" ({message})") };
        check.add_for(nodes, status, format!("{family} {what}{why}"), fix);
    }
    if check.needs(&objects.reports, "acceleratornodes") & check.needs(&objects.nodes, "nodes") {
        let mut others = BTreeMap::<_, Vec<_>>::new();
        for (name, host) in
            assemble::hosts(objects, facts.kinds).into_iter().filter(|own| own.1.report.is_none())
        {
            let resources = host.node.map(|node| plugins::unreported(node, None, facts.kinds));
            let drivers = host.slices.iter().map(|own| own.spec.driver.as_str());
            for rival in resources
                .into_iter()
                .flatten()
                .chain(drivers)
                .filter(|own| !own.starts_with(polydra_model::DRIVER))
            {
                others.entry(rival).or_default().push(if name.is_empty() {
                    "no one node"
                } else {
                    name
                });
            }
        }
        for (rival, nodes) in others {
            let fix = "to take them over, let the agent run there, and see polydra migrate --help";
            check.add_for(
                nodes,
                Status::Info,
                format!("{rival} serves devices where there is no agent"),
                fix,
            );
        }
    }
    check.or_ok("no other vendor's plugin or DRA driver serves an accelerator")
}
