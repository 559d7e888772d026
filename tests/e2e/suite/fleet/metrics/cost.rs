//! What Prometheus would bill, beside the time for which containers ran by their own clocks.

use std::thread::sleep;
use std::time::Duration;

use super::prometheus::{self, Prometheus};
use crate::classes::records::define_class;
use crate::harness::*;

const PRICE_PER_SECOND: f64 = 0.01;

fn run_timed(case: &Case, name: &str, devices: usize, seconds: u64) {
    case.claim(name, of_class("billed", devices));
    let mut timed = pod(name, &[name]);
    let script = format!("echo $EPOCHREALTIME; sleep {seconds}; echo $EPOCHREALTIME");
    timed["spec"]["containers"] = json!([container("main", &script, json!([{"name": name}]))]);
    timed["spec"]["restartPolicy"] = "Never".into();
    case.apply(&timed);
    case.await_running(name);
}

fn lifetime(case: &Case, pod: &str) -> f64 {
    await_eq(|| case.pod(pod)["status"]["phase"].take(), "Succeeded");
    let log = case.kubectl(&["logs", pod]);
    let times = Vec::from_iter(log.lines().map(|line| line.parse::<f64>().unwrap()));
    times[1] - times[0]
}

/// Runs four devices for this long. Returns by how many seconds for each device the counters of
/// time and of cost exceed the containers' lifetimes.
fn excess_through_restarts(seconds: u64) -> [f64; 2] {
    prometheus::fetch();
    let case = Case::new();
    let price = PRICE_PER_SECOND * 3600.0;
    let h100 =
        json!({"name": "hopper", "model": "h100", "stage": "validated", "pricePerHour": price});
    define_class(&case, "billed", json!([h100]));
    let prometheus = Prometheus::start();
    prometheus.expect("sum by (job) (up)", &[("polydra-controller", 1.0), ("polydra-node", 2.0)]);
    let started = std::time::Instant::now();
    run_timed(&case, "one", 1, seconds);
    run_timed(&case, "three", 3, seconds);

    let pause = |seconds| sleep(Duration::from_secs(seconds));
    pause(10);
    NVIDIA.kill_agent();
    kubectl(&["-n=polydra", "delete", "pods", "-l=app.kubernetes.io/component=controller"]);
    pause(10);
    NVIDIA.stop_agent();
    pause(20);
    NVIDIA.start_agent();
    NVIDIA.await_published(8);
    case.finally(|| NVIDIA.label("polydra.dev/pause.nvidia-"));
    NVIDIA.label("polydra.dev/pause.nvidia=true");
    pause(15);
    NVIDIA.label("polydra.dev/pause.nvidia-");
    pause(seconds.saturating_sub(started.elapsed().as_secs()));
    let ran = lifetime(&case, "one") + 3.0 * lifetime(&case, "three");

    let of_class =
        format!(r#"namespace={:?}, class="billed", implementation="hopper""#, case.namespace);
    let held = format!("polydra_device_held_ratio{{namespace={:?}}}", case.namespace);
    prometheus.expect(&held, &[]);
    let growth = |metric: &str, more: &str| {
        prometheus.growth(&format!("polydra_namespace_{metric}{{{of_class}{more}}}"))
    };
    let counted = growth("device_seconds_total", "");
    let billed = growth("cost_total", r#", state="allocated""#) / PRICE_PER_SECOND;
    println!("{ran:.1} device-seconds ran, {counted:.1} were counted and {billed:.1} billed");
    [counted, billed].map(|found| (found - ran) / 4.0)
}

/// The kubelet holds a device from a little before its container starts until a little after it
/// ends. Each interruption is longer than that, so none may be lost or counted twice.
#[test]
fn no_restart_or_pause_loses_device_seconds_or_counts_them_twice() {
    let excess = excess_through_restarts(100);
    assert!(excess.iter().all(|seconds| (0.0..10.0).contains(seconds)), "{excess:?}");
}

#[test]
#[ignore = "takes over ten minutes"]
fn device_hours_are_within_one_percent_of_lifetimes_through_restarts() {
    let excess = excess_through_restarts(600);
    assert!(excess.iter().all(|seconds| seconds.abs() < 6.0), "{excess:?}");
}
