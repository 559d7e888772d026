//! Nodes in DRA mode that an autoscaler expects to have a device plugin's resource.

use std::collections::BTreeMap;

use polydra_api::autoscaler::Autoscaler;
use polydra_api::node_status::{Mode, ServedBy};

use crate::fleet::assemble::{NodeObjects, by_node};
use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};

/// By node, the sentence that says what its autoscaler holds against it.
pub fn objections<'a>(facts: &'a Facts) -> BTreeMap<&'a str, String> {
    let objection = |(name, of_node): (&'a str, NodeObjects)| {
        let (metadata, report) = (&of_node.node?.metadata, of_node.report?);
        let autoscaler = Autoscaler::expecting_resource(&metadata.labels, &metadata.annotations)?;
        let serves_any = report.devices.iter().any(|device| device.served_by != ServedBy::Vendor);
        let is_on_dra = report.mode == Mode::Dra && serves_any;
        (is_on_dra && autoscaler.minds_dra()).then(|| (name, autoscaler.to_string()))
    };
    by_node(&facts.objects, &facts.kinds).into_iter().filter_map(objection).collect()
}

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("scaling");
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, objection) in objections(facts) {
        nodes.entry(objection).or_default().push(node);
    }
    for (objection, nodes) in nodes {
        let fix = "if they are autoscaled, polydra migrate --to device-plugin NODE; see \
                   docs/autoscalers.md";
        check.add_for(nodes, Status::Warning, objection, fix);
    }
    check.findings
}
