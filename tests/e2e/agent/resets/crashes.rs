//! Kills the agent at each stage of a reset.

use polydra_sim::nvidia::Moment;

use super::*;

/// No discovery can end under the first, and none that closes or opens a GPU under the second.
const HUNG_REPORT: &str = "nvmlDeviceGetUUID hang";
const HUNG_START: &str = "nvmlInitWithFlags hang";
const HUNG_RESET: &str = "simReset hang";

/// Begins a reset, and returns once it is stuck at this stage.
fn hold_at(fixture: &Fixture, stage: &str) {
    fixture.set_faults(if stage == "closing" { HUNG_START } else { HUNG_RESET });
    fixture.fail(BUS);
    if stage != "closing" {
        fixture.await_stage("resetting");
        let is_at_work = |process: fs::DirEntry| {
            let open = fs::read_link(process.path().join("fd/0")).unwrap_or_default();
            open == fixture.node.plugin_path(&format!("hardware-locks/{GPU}"))
                && fs::read_to_string(process.path().join("wchan"))
                    .is_ok_and(|at| at.contains("sleep"))
        };
        wait_until("nvidia-smi to hang", || {
            fs::read_dir("/proc").unwrap().flatten().any(is_at_work)
        });
    }
    match stage {
        "ended" => fixture.set_faults(HUNG_REPORT),
        "reopening" => fixture.set_faults(HUNG_START),
        _ => {}
    }
    fixture.await_stage(stage);
}

#[track_caller]
fn assert_nothing_is_left(fixture: &mut Fixture, resets: usize) {
    fixture.await_mended(resets);
    assert_eq!(fixture.conditions(), [""; 0]);
    let lock = fs::File::open(fixture.node.plugin_path(&format!("hardware-locks/{GPU}")));
    lock.unwrap().try_lock().unwrap();
    fixture.node.hold(GPU);
    // Its XIDs are heard again.
    fixture.fail(BUS);
    fixture.await_health(GPU, "Unhealthy");
}

#[test]
fn a_kill_at_any_stage_leaves_the_gpu_out_until_the_next_agent_has_finished() {
    for (stage, resets) in [("closing", 1), ("resetting", 2), ("ended", 1), ("reopening", 1)] {
        println!("{stage}");
        let mut fixture = Fixture::two_gpus();
        let neighbour = fixture.node.hold(SECOND_GPU);
        hold_at(&fixture, stage);
        fixture.node.stop();
        assert_eq!(fixture.record()["stage"], stage);
        // The killed agent's nvidia-smi is still at work in this stage.
        fixture.set_faults(if stage == "resetting" { HUNG_RESET } else { "" });
        fixture.node.start(None);
        if stage == "resetting" {
            assert!(fixture.node.refusal_of(GPU).contains(GPU));
            assert_eq!(fixture.record()["stage"], stage);
            fixture.set_faults("");
        }
        assert_nothing_is_left(&mut fixture, resets);
        assert_eq!(fixture.node.prepare(&neighbour), Outcome::Done);
    }
}

#[test]
fn a_reset_whose_outcome_died_with_the_agent_is_made_again() {
    for (moment, resets) in [(Moment::Before, 1), (Moment::After, 2)] {
        let mut fixture = Fixture::two_gpus();
        fixture.node.kill_at(moment, 1);
        fixture.fail(BUS);
        wait_until("the kill", || fixture.node.is_killed());
        assert_eq!(fixture.record()["stage"], "resetting");
        fixture.node.start(None);
        assert_nothing_is_left(&mut fixture, resets);
    }
}

#[test]
fn a_reboot_ends_a_reset_and_answers_its_request() {
    let mut fixture = Fixture::two_gpus();
    fixture.set_faults(HUNG_START);
    fixture.ask(GPU, "first");
    fixture.await_stage("closing");
    fixture.node.stop();
    fixture.set_faults("");
    nvidia::reboot(&fixture.node.tree).unwrap();
    fixture.node.start(None);
    assert_eq!(fixture.answer(GPU, "first"), "Failed the node rebooted during the reset");
    fixture.node.hold(GPU);
    assert!(fixture.resets().is_empty());
}
