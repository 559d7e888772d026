//! Slices that offer what is not there, or that the scheduler cannot use.

use std::collections::{BTreeMap, HashSet};

use polydra_kubernetes::objects::{ResourceSlice, current_slices};
use polydra_model::{DRIVER, physical_name};

use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};
use crate::fleet::format::counted;
use crate::fleet::read::has_devices_to_publish;

const DELETE: &str = "kubectl delete resourceslice NAME; a driver that runs writes its own again";

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("slices"), &facts.objects);
    if !check.needs(&objects.slices, "resourceslices") {
        return check.findings;
    }
    let all = objects.slices.items();
    let current = Vec::from_iter(current_slices(all));
    let names_of = |is_wanted: &dyn Fn(&ResourceSlice) -> bool| {
        let wanted = current.iter().filter(|slice| is_wanted(slice));
        Vec::from_iter(wanted.map(|slice| &slice.metadata.name))
    };
    let current_names: HashSet<_> = current.iter().map(|slice| &slice.metadata.name).collect();
    check.add_for(
        all.iter().map(|slice| &slice.metadata.name).filter(|name| !current_names.contains(name)),
        Status::Warning,
        "these slices are of an old generation of their pool",
        DELETE,
    );
    check.add_for(
        incomplete_pools(&current),
        Status::Warning,
        "these pools lack slices, so the scheduler may skip them",
        "if that lasts, read the log of the pool's driver and restart it",
    );

    let nodes: HashSet<_> = objects.nodes.items().iter().map(|node| &node.metadata.name).collect();
    let is_orphan = |ResourceSlice { spec, .. }: &ResourceSlice| {
        objects.nodes.is_read() && !spec.node_name.is_empty() && !nodes.contains(&spec.node_name)
    };
    check.needs(&objects.nodes, "nodes");
    check.add_for(
        names_of(&is_orphan),
        Status::Warning,
        "these slices are of a node that does not exist",
        DELETE,
    );

    let agents = facts.agents.items().iter();
    let with_agent: HashSet<_> = agents.map(|pod| pod.spec.node_name.as_str()).collect();
    let is_ours = |slice: &ResourceSlice| slice.spec.driver == DRIVER && !is_orphan(slice);
    let lacks_agent = |slice: &ResourceSlice| {
        facts.agents.is_read() && !with_agent.contains(slice.spec.node_name.as_str())
    };
    check.add_for(
        names_of(&|slice| is_ours(slice) && lacks_agent(slice) && !slice.spec.devices.is_empty()),
        Status::Failed,
        "these slices offer devices that no agent is there to prepare",
        "bring the agent back, or kubectl delete resourceslice NAME",
    );

    let has_unreported_device = |ResourceSlice { spec, .. }: &ResourceSlice| {
        let Some(report) = objects.report_of(&spec.node_name) else { return false };
        let reported: HashSet<_> =
            report.devices.iter().map(|device| physical_name(&device.name)).collect();
        spec.devices.iter().any(|device| !reported.contains(physical_name(&device.name)))
    };
    check.add_for(
        names_of(&|slice| is_ours(slice) && has_unreported_device(slice)),
        Status::Warning,
        "these slices offer devices that their node does not report",
        DELETE,
    );

    let ours = current.iter().filter(|slice| is_ours(slice));
    let publishing: HashSet<_> = ours.map(|slice| slice.spec.node_name.as_str()).collect();
    let should_publish = objects.each_report().filter(|(_, report)| has_devices_to_publish(report));
    let should_publish = should_publish.map(|(node, _)| node);
    check.add_for(
        should_publish.filter(|node| with_agent.contains(node) && !publishing.contains(node)),
        Status::Warning,
        "these nodes serve DRA and have no slice",
        "a restarted kubelet deletes them for a moment; if that lasts, read the agent's log",
    );
    check.or_ok(format!("none of {} is stale", counted(all.len(), "slice")))
}

/// The pools, as `DRIVER/POOL`, that have another number of slices than their first slice says.
fn incomplete_pools(slices: &[&ResourceSlice]) -> Vec<String> {
    let mut pools = BTreeMap::<_, Vec<_>>::new();
    for ResourceSlice { spec, .. } in slices {
        let stated_count = spec.pool.resource_slice_count;
        pools.entry((&spec.driver, &spec.pool.name)).or_default().push(stated_count);
    }
    pools.retain(|_, stated_counts| stated_counts.first() != Some(&stated_counts.len()));
    pools.into_keys().map(|(driver, pool)| format!("{driver}/{pool}")).collect()
}
