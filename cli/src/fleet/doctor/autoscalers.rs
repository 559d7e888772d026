//! Nodes in DRA mode that an autoscaler expects to have a device plugin's resource.

use std::collections::BTreeMap;

use polydra_api::autoscaler::Autoscaler;
use polydra_api::node_status::Mode;

use super::{Check, Facts, Finding, Status};
use crate::fleet::assemble;

/// By node, the sentence that says what its autoscaler holds against it.
pub fn objections<'a>(facts: &Facts<'a>) -> BTreeMap<&'a str, String> {
    let objection = |(name, host): (&'a str, assemble::Host)| {
        let (metadata, report) = (&host.node?.metadata, host.report?);
        let autoscaler = Autoscaler::expecting_resource(&metadata.labels, &metadata.annotations)?;
        let serves_any = report.devices.iter().any(|device| device.served_by != "Vendor");
        let is_on_dra = report.mode == Mode::Dra.as_str() && serves_any;
        (is_on_dra && autoscaler.minds_dra()).then(|| (name, autoscaler.to_string()))
    };
    assemble::hosts(facts.objects, facts.kinds).into_iter().filter_map(objection).collect()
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
    check.1
}
