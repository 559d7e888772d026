//! What keeps pods with extended resources off DRA nodes although the cluster has the gate for
//! them: a class that lacks its resource's name, or a kubelet that would not prepare the claim.

use std::collections::BTreeMap;

use polydra_api::classes::unserved::{RESOURCE_ANNOTATION, Unserved};
use polydra_kubernetes::objects::current_slices;
use polydra_kubernetes::{ExtendedClass, resources_served_by_us};
use polydra_model::DRIVER;

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};
use crate::fleet::doctor::probes::EXTENDED;

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("resources");
    if !facts.gates.may_be_on(&EXTENDED)
        || !check.needs(&facts.classes, "deviceclasses")
        || !check.needs(&facts.objects.slices, "resourceslices")
    {
        return check.findings;
    }
    let classes = Vec::from_iter(facts.classes.items().iter().filter_map(ExtendedClass::of));
    let intended = facts
        .classes
        .items()
        .iter()
        .filter_map(|class| class.metadata.annotations.get(RESOURCE_ANNOTATION));
    let is_unnamed = |resource: &&String| classes.iter().all(|class| class.resource != **resource);
    check.add_for(
        intended.filter(|_| facts.gates.is_on(&EXTENDED)).filter(is_unnamed),
        Status::Failed,
        "DRAExtendedResource is on, but Polydra's controller has not given these resources' \
         DeviceClasses their names",
        "see that the controller runs, and read its log; with controller.enabled=false, helm \
         upgrade writes the names",
    );
    let served = resources_served_by_us(&classes);
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for slice in
        current_slices(facts.objects.slices.items()).filter(|slice| slice.spec.driver == DRIVER)
    {
        for attributes in slice.spec.devices.iter().map(|device| &device.attributes) {
            let resource = attributes.text("resourceName");
            if served.contains(resource) && attributes.is_kept_from_old_manifests() {
                nodes.entry(resource).or_default().push(&slice.spec.node_name);
            }
        }
    }
    for (resource, nodes) in nodes {
        check.add_for(
            nodes,
            Status::Failed,
            format!(
                "the scheduler gives out {resource} through DRA, but these nodes' kubelets are \
                 not known to prepare it, so its pods cannot use them"
            ),
            format!(
                "upgrade these kubelets to 1.36, or set --feature-gates=DRAExtendedResource=true \
                 on them; or {}",
                Unserved::Kubelet.command("NODE")
            ),
        );
    }
    check.or_ok(
        "each DRA node's kubelet prepares the extended resources that the scheduler gives out",
    )
}
