//! Vendors' device plugins and DRA drivers that serve accelerators, beside our agent or without it.

use std::collections::BTreeMap;

use polydra_api::node_status::FamilyState;
use polydra_model::DRIVER;

use crate::fleet::assemble::by_node;
use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

/// What to say of a family in one state.
struct Advice {
    state: FamilyState,
    status: Status,
    meaning: &'static str,
    fix: &'static str,
}

const ADVICE: [Advice; 4] = [
    Advice {
        state: FamilyState::Fenced,
        status: Status::Failed,
        meaning: "has a second plugin, which can give out devices that we have",
        fix: "take the vendor's plugin off these nodes, or hand them back with polydra migrate",
    },
    Advice {
        state: FamilyState::HandingBack,
        status: Status::Warning,
        meaning: "waits to be handed back",
        fix: "end the pods that hold its devices through claims",
    },
    Advice {
        state: FamilyState::LeftToVendor,
        status: Status::Info,
        meaning: "is left to its vendor's driver",
        fix: "to take it over, see polydra migrate --help",
    },
    Advice {
        state: FamilyState::TakingOver,
        status: Status::Warning,
        meaning: "waits to be taken over",
        fix: "fix what it waits for, or run polydra migrate again",
    },
];

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("rivals"), &facts.objects);
    for Advice { state, status, meaning, fix } in ADVICE {
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (node, report) in objects.each_report() {
            for family in report.families.iter().filter(|family| family.state == state) {
                nodes.entry((&family.name, &family.message)).or_default().push(node);
            }
        }
        for ((family, message), nodes) in nodes {
            let reason = if message.is_empty() { String::new() } else { format!(" ({message})") };
            check.add_for(nodes, status, format!("{family} {meaning}{reason}"), fix);
        }
    }
    let has_reports = check.needs(&objects.reports, "acceleratornodes");
    if check.needs(&objects.nodes, "nodes") && has_reports {
        for (server, nodes) in served_without_agent(facts) {
            check.add_for(
                nodes,
                Status::Info,
                format!("{server} serves devices where there is no agent"),
                "to take them over, let the agent run there, and see polydra migrate --help",
            );
        }
    }
    check.or_ok("no other vendor's plugin or DRA driver serves an accelerator")
}

/// The nodes that have no agent, by each vendor's resource or DRA driver on them.
fn served_without_agent(facts: &Facts) -> BTreeMap<&str, Vec<&str>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (name, of_node) in by_node(&facts.objects, &facts.kinds) {
        if of_node.report.is_some() {
            continue;
        }
        let resources =
            of_node.node.into_iter().flat_map(|node| facts.kinds.unreported(node, None));
        let drivers = of_node.slices.into_iter().map(|slice| slice.spec.driver.as_str());
        for server in resources.chain(drivers).filter(|server| !server.starts_with(DRIVER)) {
            nodes.entry(server).or_default().push(if name.is_empty() {
                "no one node"
            } else {
                name
            });
        }
    }
    nodes
}
