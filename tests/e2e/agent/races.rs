//! A call that meets a change of the hardware under way. Each test holds that change at one step, by
//! the device's lock or by a call of NVML that hangs.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use polydra_sim::nvidia::{self, Gpu};
use serde_json::{Value, json};

use crate::bench::*;

const LONG: u32 = 3;

fn long_time_slice() -> Value {
    json!({"nvidia": {"timeSlice": "long"}})
}

fn lock_file(bench: &Bench, device: &str) -> File {
    let dir = bench.plugin_path("hardware-locks");
    fs::create_dir_all(&dir).unwrap();
    File::options().create(true).append(true).open(dir.join(device)).unwrap()
}

/// As a change that is under way holds it.
fn take_lock(bench: &Bench, device: &str) -> File {
    let file = lock_file(bench, device);
    file.lock().unwrap();
    file
}

/// Stops each change of a GPU after it has read the ledger, and before it has written its note.
fn hang_inspection(bench: &Bench, hangs: bool) {
    let line = if hangs { "nvmlDeviceGetMigMode hang\n" } else { "" };
    bench.tree.write(".polydra-sim/nvml-faults", line).unwrap();
}

fn await_change_under_way(bench: &Bench) {
    let is_locked = || lock_file(bench, GPU).try_lock().is_err();
    wait_for("a change to begin", is_locked, |is_locked| *is_locked);
    // The ledger's lock is taken and given back just after the device's.
    std::thread::sleep(Duration::from_millis(500));
}

#[test]
fn after_a_reboot_a_release_waits_for_the_repair_and_leaves_no_setting_behind() {
    let mut bench = Bench::new(&[h100()], "");
    bench.start(None);
    bench.register();
    let uid = bench.claim(GPU, long_time_slice());
    assert_eq!(bench.prepare(&uid), Outcome::Done);
    let lock = take_lock(&bench, GPU);
    nvidia::reboot(&bench.tree).unwrap();
    // The first look at a GPU after a reboot voids its note.
    fs::remove_file(bench.note()).unwrap();
    hang_inspection(&bench, true);
    drop(lock);
    await_change_under_way(&bench);

    let release = bench.begin_unprepare(&uid);
    std::thread::sleep(Duration::from_secs(1));
    assert!(!release.is_finished(), "the release overtook the repair");
    hang_inspection(&bench, false);
    assert_eq!(bench.finish(release), Outcome::Done);
    let _lock = take_lock(&bench, GPU);
    assert_eq!((bench.modes().time_slice, bench.note().exists()), (0, false));
}

#[test]
fn a_whole_gpu_is_not_granted_while_it_is_being_split() {
    let config = format!("partitions: [{{devices: {{id: {}}}, layout: [3g.40gb]}}]", h100().uuid());
    let mut bench = Bench::new(&[h100(), Gpu::h100(SECOND_BUS, 1)], &config);
    let lock = take_lock(&bench, GPU);
    bench.start(None);
    // So discovery has ended, and offers the first GPU whole.
    bench.hold(SECOND_GPU);
    hang_inspection(&bench, true);
    drop(lock);
    await_change_under_way(&bench);

    let late = bench.claim(GPU, json!({}));
    let prepare = bench.begin_prepare(&late);
    wait_for("its record", || bench.record(&late).exists(), |exists| *exists);
    hang_inspection(&bench, false);
    let outcome = bench.finish(prepare);
    assert!(
        matches!(&outcome, Outcome::Refused(cause) if cause.contains("MIG mode")),
        "{outcome:?}"
    );
    assert_eq!(bench.spec(&late), None);
}

#[test]
fn a_claim_that_comes_before_a_new_layout_keeps_its_whole_gpu() {
    let mut bench = Bench::new(&[h100()], "partitions: [{layout: [3g.40gb]}]");
    // A layout waits for the claims that the API server lists, and for any list at all.
    bench.api.fail_lists(true);
    bench.start(None);
    bench.hold(GPU);
    assert!(!bench.modes().mig);
}

#[test]
fn the_waits_for_a_claims_devices_do_not_add_up() {
    let mut bench = Bench::new(&[h100(), Gpu::h100(SECOND_BUS, 1), Gpu::h100(0x3b, 2)], "");
    let devices = [GPU, SECOND_GPU, "nvidia-0000-3b-00-0"];
    bench.start(None);
    let uid = bench.hold(GPU);
    assert_eq!(bench.unprepare(&uid), Outcome::Done);
    bench.api.allocate(&uid, &devices, &long_time_slice());

    let lock = take_lock(&bench, GPU);
    let prepare = bench.begin_prepare(&uid);
    let second = || nvidia::modes(&bench.tree, SECOND_BUS).unwrap().time_slice;
    wait_for("the second GPU to be set up", second, |length| *length == LONG);
    drop(lock);
    assert_eq!(bench.finish(prepare), Outcome::Done);

    let (locks, started) = (devices.map(|device| take_lock(&bench, device)), Instant::now());
    assert_eq!(bench.unprepare(&uid), Outcome::Done);
    assert!(started.elapsed() < Duration::from_secs(45), "{:?}", started.elapsed());
    drop(locks);
    let second = || nvidia::modes(&bench.tree, SECOND_BUS).unwrap().time_slice;
    wait_for("the setting to be undone later", second, |length| *length == 0);
}

#[test]
fn a_rebuilt_record_keeps_its_time_slice_and_gets_it_back_after_a_reboot() {
    let mut bench = Bench::new(&[h100()], "");
    bench.start(None);
    let uid = bench.claim(GPU, long_time_slice());
    assert_eq!(bench.prepare(&uid), Outcome::Done);
    bench.stop();
    bench.kubelet_has_prepared(&uid, GPU);
    bench.api.fail_reads(&uid, true);
    fs::write(bench.record(&uid), "damaged").unwrap();
    let lock = bench.plugin_path("hardware-locks").join(GPU);
    fs::remove_file(&lock).unwrap();

    bench.start(None);
    wait_for("the keeper to come to the GPU", || lock.exists(), |exists| *exists);
    // It takes the lock just after it has made the file.
    std::thread::sleep(Duration::from_millis(500));
    let after_the_keeper = take_lock(&bench, GPU);
    assert_eq!(bench.modes().time_slice, LONG);

    bench.stop();
    drop(after_the_keeper);
    nvidia::reboot(&bench.tree).unwrap();
    fs::remove_file(bench.note()).unwrap();
    bench.api.fail_reads(&uid, false);
    bench.start(None);
    bench.register();
    wait_for("its setting", || bench.modes().time_slice, |length| *length == LONG);
}
