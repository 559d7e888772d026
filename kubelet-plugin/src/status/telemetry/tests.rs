use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use polydra_api::node_status::{Activity, UsefulWhen};
use polydra_model::{Device, Reading};
use tokio::sync::watch;
use tokio::time::Instant;

use super::activity::History;
use super::cache::Cache;
use super::handle::Telemetry;
use super::sampler::{Sampler, Target, Targets};

const YES: Option<bool> = Some(true);
const NO: Option<bool> = Some(false);

fn load(processes: u32, utilization: f64) -> Reading {
    Reading { processes: Some(processes), utilization: Some(utilization), ..Reading::default() }
}

/// A change of activity: when it happened, in seconds, and the new `active` and `useful`.
#[derive(Debug, PartialEq)]
struct Change(u64, Option<bool>, Option<bool>);

/// Returns each change of activity over half an hour of samples that are ten seconds apart.
/// `sample` gives the reading at a second, and whether the device is held then.
fn changes(mut sample: impl FnMut(u64) -> (Reading, bool)) -> Vec<Change> {
    let (mut history, start, rule) = (History::default(), Instant::now(), UsefulWhen::default());
    let activities = (0..1800).step_by(10).map(|second| {
        let (now, (mut reading, is_held)) = (start + Duration::from_secs(second), sample(second));
        history.record(now, &mut reading, rule);
        let Activity { active, useful } = history.activity(now, Some(&reading), is_held, rule);
        Change(second, active, useful)
    });
    let mut changes = Vec::from_iter(activities);
    changes.dedup_by_key(|Change(_, active, useful)| (*active, *useful));
    changes
}

#[test]
fn an_idle_device_never_changes_and_what_cannot_be_measured_is_unknown() {
    assert_eq!(changes(|_| (load(0, 0.0), false)), [Change(0, NO, NO)]);
    assert_eq!(changes(|_| (Reading::default(), true)), [Change(0, None, None)]);
    assert_eq!(
        changes(|_| (Reading { asleep: true, ..Reading::default() }, true)),
        [Change(0, NO, NO)]
    );
    let memory = Reading { memory_used_bytes: Some(1), ..Reading::default() };
    assert_eq!(changes(|_| (memory.clone(), true)), [Change(0, YES, None)]);
    let no_work = Reading { utilization: Some(0.0), ..Reading::default() };
    assert_eq!(
        changes(|_| (no_work.clone(), true)),
        [Change(0, None, None), Change(270, None, NO)]
    );
}

#[test]
fn only_sustained_work_above_the_threshold_is_useful() {
    assert_eq!(changes(|_| (load(1, 0.8), true)), [Change(0, YES, None), Change(40, YES, YES)]);
    assert_eq!(changes(|_| (load(1, 0.1), true)), [Change(0, YES, None), Change(270, YES, NO)]);
    let blip = |second| (load(1, if second == 600 { 1.0 } else { 0.0 }), true);
    assert_eq!(changes(blip), [Change(0, YES, None), Change(270, YES, NO)]);
    let stalls = |second| (load(1, if second < 600 { 0.8 } else { 0.0 }), true);
    assert_eq!(changes(stalls), [Change(0, YES, None), Change(40, YES, YES), Change(930, YES, NO)]);
}

#[test]
fn bursts_cause_no_writes_and_a_release_shows_at_once() {
    let bursts = |second: u64| match second {
        ..900 if second % 40 < 20 => (load(1, 1.0), true),
        ..900 => (load(0, 0.0), true),
        900..950 => (load(0, 0.0), false),
        _ => (load(1, 0.0), true),
    };
    assert_eq!(
        changes(bursts),
        [Change(0, YES, None), Change(60, YES, YES), Change(900, NO, NO), Change(950, YES, NO)]
    );
}

#[test]
fn a_busy_counter_gives_utilization_except_across_a_reset() {
    let (mut history, start) = (History::default(), Instant::now());
    let seen =
        [(0, 5.0), (10, 10.0), (20, 1.0), (30, 31.0), (40, f64::NAN)].map(|(second, busy)| {
            let mut reading = Reading { busy_seconds: Some(busy), ..Reading::default() };
            history.record(
                start + Duration::from_secs(second),
                &mut reading,
                UsefulWhen::default(),
            );
            reading.utilization
        });
    assert_eq!(seen, [None, Some(0.5), None, Some(1.0), None]);
}

#[tokio::test]
async fn a_hung_device_is_read_once_costs_no_other_and_loses_its_reading() {
    let target = |name: &str| {
        let devices = vec![Device::new("test", name)];
        (format!("test-{name}"), Target { devices, is_held: false })
    };
    let (targets, receiver) = watch::channel(Targets::from(["a", "b"].map(target)));
    let (release, released) = mpsc::channel::<()>();
    let (released, reads) = (Mutex::new(released), Arc::new([0, 0].map(AtomicUsize::new)));
    let counted = reads.clone();
    let read = move |device: &Device| {
        let count = counted[usize::from(device.name == "test-b")].fetch_add(1, Ordering::SeqCst);
        if device.name == "test-a" && count == 1 {
            released.lock().unwrap().recv().unwrap_err();
        }
        (load(count as u32, 0.0), Vec::new())
    };
    let sampler = Sampler::new(receiver, Arc::new(read), UsefulWhen::default());
    let telemetry = Telemetry::of(&sampler);
    tokio::spawn(sampler.run());
    let until = async |condition: &dyn Fn(&Cache) -> bool| {
        let started = Instant::now();
        loop {
            let cache = telemetry.fresh().await;
            if condition(&cache) {
                return cache;
            }
            assert!(started.elapsed() < Duration::from_secs(50), "{cache:?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let count =
        |cache: &Cache, name| cache.samples.get(name).and_then(|sample| sample.reading.processes);
    let reads_of_a = || reads[0].load(Ordering::SeqCst);

    let cache = until(&|cache| count(cache, "test-b") >= Some(3) && reads_of_a() > 1).await;
    assert_eq!((reads_of_a(), count(&cache, "test-a")), (2, Some(0)));
    until(&|cache| matches!(&cache.devices(Instant::now())[..], [only] if only.name == "test-b"))
        .await;

    drop(release);
    let cache = until(&|cache| !cache.is_hung("test-a", Instant::now())).await;
    assert!(count(&cache, "test-a") >= Some(2), "the late reading was kept");
    targets.send_modify(|all| drop(all.remove("test-b")));
    until(&|cache| count(cache, "test-b").is_none()).await;
}
