//! Slices that offer what is not there, or that the scheduler cannot use.

use std::collections::{BTreeMap, HashMap, HashSet};

use polydra_model::{DRIVER, physical_name};

use super::{Check, Facts, Finding, Status};
use crate::fleet::dra::Slice;
use crate::fleet::published;
use crate::fleet::words::counted;

const DELETE: &str = "kubectl delete resourceslice NAME; a driver that runs writes its own again";

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("slices"), facts.objects);
    if !check.needs(&objects.slices, "resourceslices") {
        return check.1;
    }
    let all = objects.slices.items();
    let current: Vec<_> = published::current(all).collect();
    let names = |is_it: &dyn Fn(&Slice) -> bool| {
        Vec::from_iter(current.iter().filter(|own| is_it(own)).map(|own| &own.metadata.name))
    };
    let newest: HashSet<_> = names(&|_| true).into_iter().collect();
    let old = all.iter().map(|own| &own.metadata.name).filter(|name| !newest.contains(name));
    check.add_for(
        old,
        Status::Warning,
        "these slices are of an old generation of their pool",
        DELETE,
    );

    let mut sizes = BTreeMap::<_, (usize, usize)>::new();
    for Slice { spec, .. } in &current {
        sizes
            .entry((&spec.driver, &spec.pool.name))
            .or_insert((0, spec.pool.resource_slice_count))
            .0 += 1;
    }
    check.add_for(
        sizes
            .iter()
            .filter(|(_, (has, wants))| has != wants)
            .map(|((driver, pool), _)| format!("{driver}/{pool}")),
        Status::Warning,
        "these pools lack slices, so the scheduler may skip them",
        "if that lasts, read the log of the pool's driver and restart it",
    );

    let nodes: HashSet<_> = objects.nodes.items().iter().map(|own| &own.metadata.name).collect();
    let is_orphan = |own: &Slice| {
        objects.nodes.is_read()
            && !own.spec.node_name.is_empty()
            && !nodes.contains(&own.spec.node_name)
    };
    check.needs(&objects.nodes, "nodes");
    check.add_for(
        names(&is_orphan),
        Status::Warning,
        "these slices are of a node that does not exist",
        DELETE,
    );

    let with_agent: HashSet<_> =
        facts.agents.items().iter().map(|pod| &pod.spec.node_name).collect();
    let is_ours = |own: &Slice| own.spec.driver == DRIVER && !is_orphan(own);
    let is_left = |own: &Slice| facts.agents.is_read() && !with_agent.contains(&own.spec.node_name);
    check.add_for(
        names(&|own| is_ours(own) && is_left(own) && !own.spec.devices.is_empty()),
        Status::Failed,
        "these slices offer devices that no agent is there to prepare",
        "bring the agent back, or kubectl delete resourceslice NAME",
    );

    let reports: HashMap<_, _> = objects
        .reports
        .items()
        .iter()
        .map(|own| (&own.metadata.name, &own.status.devices))
        .collect();
    let has_ghost = |own: &Slice| {
        let Some(devices) = reports.get(&own.spec.node_name) else { return false };
        let real: HashSet<_> = devices.iter().map(|device| physical_name(&device.name)).collect();
        own.spec.devices.iter().any(|offer| !real.contains(physical_name(&offer.name)))
    };
    check.add_for(
        names(&|own| is_ours(own) && has_ghost(own)),
        Status::Warning,
        "these slices offer devices that their node does not report",
        DELETE,
    );

    let publishing: HashSet<_> =
        current.iter().filter(|own| is_ours(own)).map(|own| &own.spec.node_name).collect();
    let on_dra =
        objects.reports.items().iter().filter(|report| report.status.has_devices_to_publish());
    check.add_for(
        on_dra
            .map(|report| &report.metadata.name)
            .filter(|node| with_agent.contains(*node) && !publishing.contains(*node)),
        Status::Warning,
        "these nodes serve DRA and have no slice",
        "a restarted kubelet deletes them for a moment; if that lasts, read the agent's log",
    );
    check.or_ok(format!("none of {} is stale", counted(all.len(), "slice")))
}
