//! DRA nodes whose kubelet would not prepare the claim that the scheduler makes for an old manifest.

use std::collections::BTreeMap;

use polydra_classes::unserved::Unserved;
use polydra_model::{DRIVER, EXTENDED_RESOURCE_ATTRIBUTE};
use polydra_slices::{ExtendedClass, resources_served_by_us};

use super::gates::EXTENDED;
use super::{Check, Facts, Finding, Status};
use crate::fleet::published;

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("resources");
    if !facts.gates.may_be_on(&EXTENDED)
        || !check.needs(facts.classes, "deviceclasses")
        || !check.needs(&facts.objects.slices, "resourceslices")
    {
        return check.1;
    }
    let classes = Vec::from_iter(facts.classes.items().iter().filter_map(ExtendedClass::read));
    let served = resources_served_by_us(&classes);
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for slice in
        published::current(facts.objects.slices.items()).filter(|slice| slice.spec.driver == DRIVER)
    {
        for attributes in slice.spec.devices.iter().map(|device| &device.attributes) {
            let resource = attributes.text("resourceName");
            if served.contains(resource) && attributes.text(EXTENDED_RESOURCE_ATTRIBUTE).is_empty()
            {
                nodes.entry(resource).or_default().push(&slice.spec.node_name);
            }
        }
    }
    for (resource, nodes) in nodes {
        check.add_for(
            nodes,
            Status::Failed,
            format!("the scheduler gives out {resource} through DRA, but these nodes' kubelets are not known to prepare it, so its pods cannot use them"),
            format!(
                "upgrade these kubelets to 1.36, or set --feature-gates=DRAExtendedResource=true on them, and run this release's agent there; or {}",
                Unserved::Kubelet.command("NODE")
            ),
        );
    }
    check.or_ok(
        "each DRA node's kubelet prepares the extended resources that the scheduler gives out",
    )
}
