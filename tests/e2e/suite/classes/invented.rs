//! Cluster Autoscaler invents devices under our driver's name, whose only attribute is `type`.

use super::class::*;
use crate::harness::*;

#[test]
fn the_scheduler_can_judge_a_device_without_attributes_by_every_kind_of_selector() {
    let case = Case::new();
    // The agent would delete a slice of its own node.
    let slice = json!({"driver": "polydra.dev", "allNodes": true,
        "pool": {"name": "invented", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0", "attributes": {"type": {"string": "gpu"}}}]});
    case.apply_globally(&resource("ResourceSlice", "invented", slice));
    // Each class has one capability, so that no earlier term keeps the scheduler from evaluating
    // it.
    let capabilities = [
        json!({"minMemoryGiB": 4096}),
        json!({"precision": ["fp4"]}),
        json!({"interconnect": ["ici"]}),
    ];
    let mut specs = Vec::from(
        capabilities.map(|asked| json!({"anyImplementation": true, "capabilities": asked})),
    );
    specs.push(json!({"implementations": [
        {"name": "new", "driverVersion": {"min": "9000"}, "stage": "validated"},
    ]}));
    let names = Vec::from_iter((0..specs.len()).map(|index| format!("invented-{index}")));
    let classes = Vec::from_iter(
        names.iter().zip(specs).map(|(name, spec)| Class::create(&case, name, spec)),
    );
    for class in &classes {
        class.await_ready("Generated");
        case.start_with(&class.name, one_of(&class.name));
    }
    // After a selector has failed, the scheduler reports that instead.
    for name in &names {
        case.await_event(name, "cannot allocate all claims");
    }
}
