//! Known faults of this release's scheduler that the cluster's devices can run into.

use std::collections::HashMap;

use polydra_kubernetes::Fault;
use polydra_kubernetes::objects::{Device, DeviceTaintRule, ResourceSlice, current_slices};

use crate::cluster::WITHOUT_CRASHES;
use crate::fleet::doctor::facts::Facts;
use crate::fleet::doctor::finding::{Check, Finding, Status};
use crate::fleet::doctor::probes::{CAPACITY, COUNTERS, EXTENDED};
use crate::fleet::kinds::to_number;

/// From this many similar devices on a node, the scheduler takes seconds to refuse a count.
const MANY: usize = 10;
/// The most devices that one claim can have.
const DEVICES_PER_CLAIM: usize = 32;

pub fn check(facts: &Facts) -> Vec<Finding> {
    let mut check = Check::new("scheduler");
    if !check.needs(&facts.objects.slices, "resourceslices") {
        return check.findings;
    }
    check_pools(facts, &mut check);
    check_taint_rules(facts, &mut check);
    if facts.minor_version() == 34 && facts.gates.may_be_on(&EXTENDED) {
        check_extended_resources(facts, &mut check);
    }
    check.or_ok(format!("these devices run into no known fault of {}", facts.version))
}

fn check_pools(facts: &Facts, check: &mut Check) {
    let slices: Vec<_> = current_slices(facts.objects.slices.items()).collect();
    let pools = |fault, is_exposed: &dyn Fn(&ResourceSlice) -> bool| {
        let has_fault = facts.scheduler_has(fault);
        let exposed = slices.iter().filter(|slice| has_fault && is_exposed(slice));
        Vec::from_iter(
            exposed.map(|slice| format!("{}/{}", slice.spec.driver, slice.spec.pool.name)),
        )
    };
    let is_shared = |device: &Device| device.allow_multiple_allocations;
    let has_counters = |device: &Device| !device.consumes_counters.is_empty();
    let has_shared = |slice: &ResourceSlice| slice.spec.devices.iter().any(is_shared);
    let has_partitions = |slice: &ResourceSlice| {
        facts.gates.may_be_on(&COUNTERS) && slice.spec.devices.iter().any(has_counters)
    };

    let mut pool_sizes = HashMap::<_, usize>::new();
    for ResourceSlice { spec, .. } in
        slices.iter().filter(|slice| facts.kinds.has_driver(&slice.spec.driver))
    {
        *pool_sizes.entry((&spec.driver, &spec.pool.name)).or_default() += spec.devices.len();
    }
    let pool_size = |slice: &ResourceSlice| {
        pool_sizes.get(&(&slice.spec.driver, &slice.spec.pool.name)).copied().unwrap_or_default()
    };

    check.add_for(
        pools(Fault::CrashesOnAllWithCounters, &has_partitions),
        Status::Failed,
        "one claim with allocationMode: All that matches a device with counters crashes the \
         scheduler",
        format!(
            "upgrade to {WITHOUT_CRASHES} (kubernetes/kubernetes#138885); until then, give these \
             devices a fixed layout"
        ),
    );
    check.add_for(
        pools(Fault::TriesEveryOrder, &|slice| pool_size(slice) >= MANY),
        Status::Warning,
        format!(
            "for a count that a pool of {MANY} or more devices cannot meet, the scheduler tries \
             every order and times out"
        ),
        "hold large jobs in a queue until a node has their devices free, or upgrade to 1.36.2 or \
         later",
    );
    check.add_for(
        pools(Fault::SkipsAfterFullSharedDevice, &|slice| {
            slice.spec.devices.len() > 1 && has_shared(slice)
        }),
        Status::Warning,
        "once a shared device is full, the later devices of its slice are never allocated",
        format!(
            "have the driver publish each shared device in a slice of its own, or upgrade to \
             {WITHOUT_CRASHES} (kubernetes/kubernetes#133706)"
        ),
    );
    check.add_for(
        pools(Fault::CrashesOnSharedCount, &has_shared),
        Status::Warning,
        "a count above 1, or allocationMode: All, that matches a shared device can crash the \
         scheduler",
        format!(
            "upgrade to {WITHOUT_CRASHES}; until then, share these devices as replicas, or write \
             one request for each device"
        ),
    );
    let is_short = |slice: &ResourceSlice| {
        (1..pool_size(slice).min(DEVICES_PER_CLAIM)).contains(&slice.spec.devices.len())
    };
    check.add_for(
        pools(Fault::CrashesOnSharedCount, &|slice| {
            facts.gates.may_be_on(&CAPACITY) && !has_shared(slice) && is_short(slice)
        }),
        Status::Warning,
        "with DRAConsumableCapacity, a request for more devices than one of its pool's slices has \
         can crash the scheduler",
        format!("upgrade to {WITHOUT_CRASHES}, or turn that gate off"),
    );
    check.add_for(
        pools(Fault::MiscountsSharedCounters, &|slice| {
            slice.spec.devices.iter().any(|device| is_shared(device) && has_counters(device))
        }),
        Status::Warning,
        "shared devices that also consume counters are miscounted",
        "do not share partitions, or upgrade to 1.36.2 or later (kubernetes/kubernetes#139040)",
    );
    check.add_for(
        pools(Fault::TakesSlicesInAnyOrder, &|slice| {
            slice.spec.pool.resource_slice_count > 1 && has_partitions(slice)
        }),
        Status::Info,
        "slices are tried in no order, so small partitions can split more devices than they need",
        "give some devices a fixed layout, or upgrade to 1.36.2 or later",
    );
    check.add_for(
        pools(Fault::ReadsEveryNodesCounters, &has_partitions),
        Status::Warning,
        "each pool with counters slows the scheduling of every pod with a claim, on every node",
        "in a large fleet, give these devices a fixed layout, or upgrade to 1.37 \
         (kubernetes/kubernetes#138917)",
    );
    if facts.scheduler_has(Fault::AllocatesTwiceAfterFailedBind) && !pool_sizes.is_empty() {
        check.add(
            Status::Warning,
            "after a failed bind a device can be allocated twice, and the second pod stays in \
             ContainerCreating",
            "delete such a pod, or upgrade to 1.38 (kubernetes/kubernetes#143450)",
        );
    }
}

fn check_taint_rules(facts: &Facts, check: &mut Check) {
    check.needs(&facts.taint_rules, "devicetaintrules");
    let rules = |fault, is_exposed: &dyn Fn(&DeviceTaintRule) -> bool| {
        let all = facts.taint_rules.items().iter();
        let exposed = all.filter(|rule| facts.scheduler_has(fault) && is_exposed(rule));
        Vec::from_iter(exposed.map(|rule| &rule.metadata.name))
    };
    check.add_for(
        rules(Fault::CrashesOnResizeUnderTaintRule, &|_| true),
        Status::Warning,
        "the scheduler can crash when the number of devices changes in a slice that these \
         DeviceTaintRules match",
        "delete each rule once it has done its work, or upgrade to 1.38 \
         (kubernetes/kubernetes#143378)",
    );
    check.add_for(
        rules(Fault::TaintsAllWithoutSelector, &|rule| rule.spec.device_selector.is_none()),
        Status::Warning,
        "these DeviceTaintRules have no selector, which on this release taints every device",
        "give each a deviceSelector, or delete it",
    );
    check.add_for(
        rules(Fault::SparesExtendedResourcePods, &|rule| {
            rule.spec.taint.effect == "NoExecute" && facts.gates.may_be_on(&EXTENDED)
        }),
        Status::Warning,
        "these DeviceTaintRules do not evict pods that have their device as an extended resource",
        "delete those pods yourself, or upgrade to 1.37.2 or later (kubernetes/kubernetes#142492)",
    );
}

fn check_extended_resources(facts: &Facts, check: &mut Check) {
    check.add(
        Status::Info,
        "with DRAExtendedResource, a pod that asks for deviceclass.resource.kubernetes.io/CLASS \
         runs with no device",
        "ask with a claim, or for the class's extendedResourceName",
    );
    let at_zero = facts.objects.nodes.items().iter().filter(|node| {
        let mut resources = node.status.allocatable.iter();
        resources.any(|(name, amount)| to_number(*amount) == 0.0 && facts.kinds.has_resource(name))
    });
    check.add_for(
        at_zero.map(|node| &node.metadata.name),
        Status::Warning,
        "a resource that a node's status lists as 0 is not handed to DRA",
        "wait five minutes after its plugin has stopped, when the agent removes it; without an \
         agent, remove it from the node's status",
    );
}
