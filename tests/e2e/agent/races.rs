//! Calls that arrive while the hardware is being changed. Each test stops that change at one step,
//! with the device's lock or with an NVML call that hangs.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use polydra_sim::nvidia::{self, Gpu};
use serde_json::{Value, json};

use crate::node::*;

const LONG: u32 = 3;

fn long_time_slice() -> Value {
    json!({"nvidia": {"timeSlice": "long"}})
}

fn lock_file(node: &SimulatedNode, device: &str) -> File {
    let dir = node.plugin_path("hardware-locks");
    fs::create_dir_all(&dir).unwrap();
    File::options().create(true).append(true).open(dir.join(device)).unwrap()
}

/// Holds the device's lock, as a change that is under way does.
fn take_lock(node: &SimulatedNode, device: &str) -> File {
    let file = lock_file(node, device);
    file.lock().unwrap();
    file
}

/// Stops each change of a GPU after it has read the ledger, and before it has written its journal.
fn hang_inspection(node: &SimulatedNode, hangs: bool) {
    let line = if hangs { "nvmlDeviceGetMigMode hang\n" } else { "" };
    node.tree.write(".polydra-sim/nvml-faults", line).unwrap();
}

fn await_change_under_way(node: &SimulatedNode) {
    let is_locked = || lock_file(node, GPU).try_lock().is_err();
    wait_for("a change to begin", is_locked, |is_locked| *is_locked);
    // The ledger's lock is taken and given back just after the device's.
    std::thread::sleep(Duration::from_millis(500));
}

#[test]
fn after_a_reboot_a_release_waits_for_the_repair_and_leaves_no_setting_behind() {
    let mut node = SimulatedNode::new(&[h100()], "");
    node.start(None);
    node.register();
    let uid = node.claim(GPU, long_time_slice());
    assert_eq!(node.prepare(&uid), Outcome::Done);
    let lock = take_lock(&node, GPU);
    nvidia::reboot(&node.tree).unwrap();
    // The agent's first inspection of a GPU after a reboot would discard the journal.
    fs::remove_file(node.journal()).unwrap();
    hang_inspection(&node, true);
    drop(lock);
    await_change_under_way(&node);

    let release = node.begin_unprepare(&uid);
    std::thread::sleep(Duration::from_secs(1));
    assert!(!release.is_finished(), "the release overtook the repair");
    hang_inspection(&node, false);
    assert_eq!(node.finish(release), Outcome::Done);
    let _lock = take_lock(&node, GPU);
    assert_eq!((node.modes().time_slice, node.journal().exists()), (0, false));
}

#[test]
fn a_whole_gpu_is_not_granted_while_it_is_being_split() {
    let config = format!("partitions: [{{devices: {{id: {}}}, layout: [3g.40gb]}}]", h100().uuid());
    let mut node = SimulatedNode::new(&[h100(), Gpu::h100(SECOND_BUS, 1)], &config);
    let lock = take_lock(&node, GPU);
    node.start(None);
    // Once this succeeds, discovery has ended and offers the first GPU whole.
    node.hold(SECOND_GPU);
    hang_inspection(&node, true);
    drop(lock);
    await_change_under_way(&node);

    let late = node.claim(GPU, json!({}));
    let prepare = node.begin_prepare(&late);
    wait_for("its record", || node.record(&late).exists(), |exists| *exists);
    hang_inspection(&node, false);
    let outcome = node.finish(prepare);
    assert!(
        matches!(&outcome, Outcome::Refused(cause) if cause.contains("MIG mode")),
        "{outcome:?}"
    );
    assert_eq!(node.spec(&late), None);
}

#[test]
fn a_claim_that_comes_before_a_new_layout_keeps_its_whole_gpu() {
    let mut node = SimulatedNode::new(&[h100()], "partitions: [{layout: [3g.40gb]}]");
    // The agent applies no layout until it has listed the cluster's claims.
    node.claims.fail_lists(true);
    node.start(None);
    node.hold(GPU);
    assert!(!node.modes().mig);
}

#[test]
fn the_waits_for_a_claims_devices_do_not_add_up() {
    let mut node = SimulatedNode::new(&[h100(), Gpu::h100(SECOND_BUS, 1), Gpu::h100(0x3b, 2)], "");
    let devices = [GPU, SECOND_GPU, "nvidia-0000-3b-00-0"];
    node.start(None);
    let uid = node.hold(GPU);
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    node.claims.allocate(&uid, &devices, &long_time_slice());

    let lock = take_lock(&node, GPU);
    let prepare = node.begin_prepare(&uid);
    let second = || nvidia::modes(&node.tree, SECOND_BUS).unwrap().time_slice;
    wait_for("the second GPU to be set up", second, |length| *length == LONG);
    drop(lock);
    assert_eq!(node.finish(prepare), Outcome::Done);

    let (locks, started) = (devices.map(|device| take_lock(&node, device)), Instant::now());
    assert_eq!(node.unprepare(&uid), Outcome::Done);
    assert!(started.elapsed() < Duration::from_secs(45), "{:?}", started.elapsed());
    drop(locks);
    let second = || nvidia::modes(&node.tree, SECOND_BUS).unwrap().time_slice;
    wait_for("the setting to be undone later", second, |length| *length == 0);
}

#[test]
fn a_rebuilt_record_keeps_its_time_slice_and_gets_it_back_after_a_reboot() {
    let mut node = SimulatedNode::new(&[h100()], "");
    node.start(None);
    let uid = node.claim(GPU, long_time_slice());
    assert_eq!(node.prepare(&uid), Outcome::Done);
    node.stop();
    node.kubelet_has_prepared(&uid, GPU);
    node.claims.fail_reads(&uid, true);
    fs::write(node.record(&uid), "damaged").unwrap();
    let lock = node.plugin_path("hardware-locks").join(GPU);
    fs::remove_file(&lock).unwrap();

    node.start(None);
    wait_for("the reconciler to come to the GPU", || lock.exists(), |exists| *exists);
    // The reconciler takes the lock just after it has made the file.
    std::thread::sleep(Duration::from_millis(500));
    let after_the_reconciler = take_lock(&node, GPU);
    assert_eq!(node.modes().time_slice, LONG);

    node.stop();
    drop(after_the_reconciler);
    nvidia::reboot(&node.tree).unwrap();
    fs::remove_file(node.journal()).unwrap();
    node.claims.fail_reads(&uid, false);
    node.start(None);
    node.register();
    wait_for("its setting", || node.modes().time_slice, |length| *length == LONG);
}
