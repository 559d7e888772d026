//! Single Neuron cores beside whole chips.

use polydra_sim::neuron::serial;
use serde_json::{Value, json};

use crate::harness::*;

const ON_DEMAND: &str = "partitions: [{devices: {vendor: aws}, onDemand: true}]";

fn chip(number: u32) -> Value {
    some(1, &format!("a.id == '{}'", serial(number)))
}

fn cores(count: usize, chip: u32) -> Value {
    some(count, &format!("a.?parent.orValue('') == '{}'", serial(chip)))
}

fn of_core_size(mut devices: Value, size: u8) -> Value {
    let parameters = json!({
        "apiVersion": "polydra.dev/v1beta1", "kind": "DeviceConfig",
        "settings": {"neuron": {"logicalCoreSize": size}},
    });
    devices["config"] = json!([{"opaque": {"driver": "polydra.dev", "parameters": parameters}}]);
    devices
}

/// The pod's device nodes, its cores and their size.
#[track_caller]
fn seen_by(case: &Case, pod: &str) -> String {
    case.await_running(pod);
    case.sh(
        pod,
        "echo /dev/neuron* ${NEURON_RT_VISIBLE_CORES:-all} ${NEURON_LOGICAL_NC_CONFIG:-unset}",
    )
}

#[test]
fn cores_beside_chips_never_overlap_and_only_a_chip_chooses_its_core_size() {
    let case = Case::new();
    case.simulate(AMD, "trn2x16", 16);
    case.configure(ON_DEMAND);
    AMD.await_published(16 + 64);

    case.start_with("three", cores(3, 1));
    case.start_with("whole", of_core_size(chip(2), 1));
    assert_eq!(seen_by(&case, "three"), "/dev/neuron1 4-6 2");
    assert_eq!(seen_by(&case, "whole"), "/dev/neuron2 all 1");

    case.start_with("around", chip(1));
    case.start_with("inside", cores(1, 2));
    case.start_with("resized", of_core_size(cores(1, 1), 1));
    case.await_event("around", "cannot allocate all claims");
    case.await_event("inside", "cannot allocate all claims");
    case.await_event("resized", "logicalCoreSize is 1, but this node's single cores have size 2");
    assert_eq!(case.allocated("resized"), [format!("neuron-{}--core-3of4", serial(1))]);

    ["resized", "three", "whole"].iter().for_each(|name| case.end(name));
    assert_eq!(seen_by(&case, "around"), "/dev/neuron1 all unset");
    assert_eq!(seen_by(&case, "inside"), "/dev/neuron2 8 2");
}

#[test]
fn without_counters_only_chips_are_published() {
    let _gates = with_gates("DRAPartitionableDevices=false");
    let case = Case::new();
    case.simulate(AMD, "trn2x16", 16);
    let chips = AMD.published();
    case.configure(ON_DEMAND);
    AMD.await_problem("turn on the DRAPartitionableDevices gate");
    assert_eq!(AMD.published(), chips);
    case.start_with("whole", of_core_size(chip(2), 1));
    assert_eq!(seen_by(&case, "whole"), "/dev/neuron2 all 1");
}
