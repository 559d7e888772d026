//! Known faults of this release's scheduler that the cluster's devices can run into.

use std::collections::HashMap;

use super::gates::{COUNTERS, EXTENDED};
use super::{Check, Facts, Finding, Status, release};
use crate::fleet::dra::Slice;
use crate::fleet::published;

/// From so many alike devices on a node, refusing a count takes the scheduler seconds.
const MANY: usize = 10;

pub fn check(facts: &Facts) -> Vec<Finding> {
    let (mut check, objects) = (Check::new("scheduler"), facts.objects);
    if !check.needs(&objects.slices, "resourceslices") {
        return check.1;
    }
    let minor = release(facts.version).1;
    let slices: Vec<_> = published::current(objects.slices.items()).collect();
    let pools = |is_it: &dyn Fn(&Slice) -> bool| {
        let found = slices.iter().filter(|own| is_it(own));
        Vec::from_iter(found.map(|own| format!("{}/{}", own.spec.driver, own.spec.pool.name)))
    };

    let mut sizes = HashMap::<_, usize>::new();
    for Slice { spec, .. } in
        slices.iter().filter(|own| facts.kinds.has_driver(&own.spec.driver) == Some(true))
    {
        *sizes.entry((&spec.driver, &spec.pool.name)).or_default() += spec.devices.len();
    }
    // The first release with the fix is not confirmed.
    let (status, verb) =
        if minor <= 34 { (Status::Warning, "tries") } else { (Status::Info, "may try") };
    check.add_for(
        pools(&|own| sizes.get(&(&own.spec.driver, &own.spec.pool.name)).is_some_and(|size| *size >= MANY)),
        status,
        format!("for a count that a pool of {MANY} or more devices cannot meet, the scheduler {verb} every order and times out"),
        "ask for a whole node with allocationMode: All, or upgrade to a release with kubernetes/kubernetes#133678",
    );
    check.add_for(
        pools(&|own| minor < 35 && own.spec.devices.len() > 1 && own.spec.devices.iter().any(|it| it.allow_multiple_allocations)),
        Status::Warning,
        "once a shared device is full, the later devices of its slice are never allocated",
        "have the driver publish each shared device in a slice of its own, or upgrade to 1.35 (kubernetes/kubernetes#133706)",
    );
    check.add_for(
        pools(&|own| {
            minor == 34 && own.spec.devices.iter().any(|it| it.allow_multiple_allocations)
        }),
        Status::Warning,
        "a count above 1 that matches a shared device can crash the scheduler",
        "write one request for each device, or upgrade to 1.35",
    );
    check.add_for(
        pools(&|own| {
            minor < 37
                && own
                    .spec
                    .devices
                    .iter()
                    .any(|it| it.allow_multiple_allocations && !it.consumes_counters.is_empty())
        }),
        Status::Warning,
        "shared devices that also consume counters are miscounted",
        "do not share partitions, or upgrade to a release with kubernetes/kubernetes#139040",
    );
    let has_parts =
        |own: &Slice| own.spec.devices.iter().any(|it| !it.consumes_counters.is_empty());
    check.add_for(
        pools(&|own| {
            minor < 36
                && facts.gates.may_be_on(&COUNTERS)
                && own.spec.pool.resource_slice_count > 1
                && has_parts(own)
        }),
        Status::Info,
        "slices are tried in no order, so small partitions can split more devices than they need",
        "give some devices a fixed layout, or upgrade to 1.36",
    );

    if minor == 34 && facts.gates.may_be_on(&EXTENDED) {
        check.add(
            Status::Info,
            "with DRAExtendedResource, a pod that asks for deviceclass.resource.kubernetes.io/CLASS runs with no device",
            "ask with a claim, or for the class's extendedResourceName",
        );
        let spent = objects.nodes.items().iter().filter(|node| {
            let mut all = node.status.allocatable.iter();
            all.any(|(name, amount)| amount.0 == 0.0 && facts.kinds.has_resource(name))
        });
        check.add_for(
            spent.map(|node| &node.metadata.name),
            Status::Warning,
            "a resource that a node's status lists as 0 is not handed to DRA",
            "wait five minutes after its plugin has stopped, when the agent removes it; without an agent, remove it from the node's status",
        );
    }
    check.or_ok(format!("these devices run into no known fault of {}", facts.version))
}
