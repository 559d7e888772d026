//! Resets that fail, hang or do not last, and faults that no reset ends.

use super::*;

const NOT_SUPPORTED: u8 = 3;

#[test]
fn a_reset_that_fails_is_no_evidence_and_gets_three_tries() {
    let mut fixture = Fixture::two_gpus();
    fixture.set_faults("simReset hang");
    fixture.fail(BUS);
    fixture.await_stage("resetting");
    // Without persistence mode, the driver restarts the counter of a GPU that nobody has open.
    nvidia::set_readings(&fixture.node.tree, "18:00.0 energy 5").unwrap();
    fixture.set_faults(&format!("simReset {NOT_SUPPORTED}"));
    fixture.await_repair(GPU, "reboot", "3 resets have not helped");
    let conditions = wait_for("a condition", || fixture.conditions(), |all| all.len() == 1);
    for part in ["AcceleratorNeedsReboot", GPU, "(xid-119)", "could not be reset: error 3"] {
        assert!(conditions[0].contains(part), "{conditions:?}");
    }

    fixture.set_faults("");
    fixture.node.start(None);
    assert!(fixture.node.refusal_of(GPU).contains("xid-119"));
    assert_eq!(fixture.request(SECOND_GPU), "Succeeded");
    assert_eq!((fixture.resets(), fixture.conditions()), (vec!["2a".into()], conditions));
    assert_eq!(fixture.request(GPU), "Succeeded");
    fixture.await_health(GPU, "Healthy");
    wait_for("the condition to go", || fixture.conditions(), Vec::is_empty);
}

#[test]
fn a_fault_that_outlasts_its_resets_keeps_the_gpu_out() {
    let fixture = Fixture::two_gpus();
    let readings = "18:00.0 remap-pending 1\n18:00.0 incurable 1";
    nvidia::set_readings(&fixture.node.tree, readings).unwrap();
    fixture.await_repair(GPU, "reboot", "(row-remap-pending); 3 resets have not helped");
    assert_eq!(fixture.resets(), ["18"; 3]);
    assert!(!fixture.events("Node").contains(&"DeviceRecovered".into()));
}

#[test]
fn a_gpu_that_fails_again_and_again_stays_out_even_after_a_reboot() {
    let mut fixture = Fixture::two_gpus();
    for resets in 1..=3 {
        fixture.fail(BUS);
        fixture.await_mended(resets);
    }
    fixture.fail(BUS);
    fixture.await_repair(GPU, "replacement", "(resets-exhausted)");
    fixture.node.stop();
    nvidia::reboot(&fixture.node.tree).unwrap();
    fixture.node.start(None);
    assert!(fixture.node.refusal_of(GPU).contains("it keeps failing after resets"));
    let is_current = |all: &Vec<String>| {
        all.len() == 1
            && all[0].starts_with("AcceleratorNeedsReplacement")
            && all[0].contains("xid-119")
    };
    wait_for("its condition", || fixture.conditions(), is_current);
    assert_eq!(fixture.resets().len(), 3);

    assert_eq!(fixture.request(GPU), "Succeeded");
    fixture.await_health(GPU, "Healthy");
}

#[test]
fn a_reset_that_hangs_costs_no_other_gpu() {
    let gpus = [h100(), Gpu::h100(SECOND_BUS, 1)];
    let mut fixture = Fixture::of_gpus(&gpus, "", &["--reset-timeout=4"]);
    fixture.set_faults("simReset hang 18:00.0");
    fixture.fail(BUS);
    fixture.await_repair(GPU, "reboot", "its reset has not ended in 4 s");
    fixture.node.start(None);
    assert_eq!(fixture.request(SECOND_GPU), "Succeeded");
    fixture.await_health(SECOND_GPU, "Healthy");
    fixture.node.hold(SECOND_GPU);
    assert_eq!(fixture.record()["stage"], "resetting");

    // Nobody saw the first try end, so it does not count as evidence.
    fixture.set_faults("");
    fixture.await_mended(3);
    assert_eq!(fixture.resets(), ["2a", "18", "18"]);
    wait_for("the condition to go", || fixture.conditions(), Vec::is_empty);
}

#[test]
fn what_no_reset_ends_becomes_a_condition() {
    let fixture = Fixture::two_gpus();
    fixture.api.merge(
        "nodes",
        NODE,
        &json!({"status": {"conditions": [
            {"type": "Ready", "status": "True", "message": "as before"},
        ]}}),
    );
    nvidia::raise_xid(&fixture.node.tree, BUS, 79, None).unwrap();
    let readings = "2a:00.0 remap-failed 1\n2a:00.0 remap-pending 1";
    nvidia::set_readings(&fixture.node.tree, readings).unwrap();
    let conditions = wait_for("both", || fixture.conditions(), |all| all.len() == 3);
    assert_eq!(conditions[0], "Ready as before");
    assert_eq!(
        conditions[1],
        format!("AcceleratorNeedsReboot {GPU}: it has fallen off the bus (xid-79)")
    );
    assert!(conditions[2].starts_with(&format!("AcceleratorNeedsReplacement {SECOND_GPU}: ")));
    assert!(fixture.resets().is_empty());
}
