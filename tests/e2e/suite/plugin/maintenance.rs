//! Cordons, drains and resets of a device that a device plugin serves.

use polydra_sim::nvidia;

use crate::harness::*;

#[test]
fn a_pod_is_told_of_its_fault_and_a_drain_frees_its_gpu_for_a_reset() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    NVIDIA.await_allocatable(GPU, 8);
    case.run_old("pod", GPU, 1);
    let held = wait_for("its GPU", || NVIDIA.held_by("pod"), |held| held.len() == 1).remove(0);
    let run = |command: &str, more: &[&str]| {
        polydra(&[&[command, NVIDIA.name, &held], more].concat(), "")
    };
    let device = held.clone();
    case.finally(move || drop(polydra(&["uncordon", NVIDIA.name, &device], "")));
    let earlier = nvidia::journal(&tree).len();
    run("cordon", &[]).unwrap();
    NVIDIA.await_allocatable(GPU, 7);
    assert_contains(&run("reset", &[]).unwrap_err(), "is held by pod");

    let bus = u8::from_str_radix(held.split('-').nth(2).unwrap(), 16).unwrap();
    nvidia::raise_xid(&tree, bus, 119, None).unwrap();
    case.await_event("pod", "its firmware has failed (xid-119)");
    run("drain", &["--force"]).unwrap();
    assert_eq!(nvidia::journal(&tree).len(), earlier);
    run("uncordon", &[]).unwrap();
    NVIDIA.await_allocatable(GPU, 8);
    assert_eq!(nvidia::journal(&tree)[earlier..], [format!("{bus:02x} reset 0")]);
}
