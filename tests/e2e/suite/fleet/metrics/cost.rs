//! What Prometheus would bill, beside the time for which containers ran by their own clocks.

use std::thread::sleep;
use std::time::Duration;

use super::prometheus::{self, Prometheus};
use crate::classes::records::define_class;
use crate::harness::*;

/// The kubelet holds a device for a second or two longer than its container runs, which a bound of
/// one percent must leave room for.
const LIFETIME: u64 = 210;
const PRICE_PER_SECOND: f64 = 0.01;

fn run_timed(case: &Case, name: &str, devices: usize) {
    case.claim(name, of_class("billed", devices));
    let mut timed = pod(name, &[name]);
    let script = format!("echo $EPOCHREALTIME; sleep {LIFETIME}; echo $EPOCHREALTIME");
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

#[test]
fn device_hours_are_within_one_percent_of_lifetimes_through_restarts() {
    prometheus::fetch();
    let case = Case::new();
    let price = PRICE_PER_SECOND * 3600.0;
    let h100 =
        json!({"name": "hopper", "model": "h100", "stage": "validated", "pricePerHour": price});
    define_class(&case, "billed", json!([h100]));
    let prometheus = Prometheus::start();
    prometheus.expect("sum by (job) (up)", &[("polydra-controller", 1.0), ("polydra-node", 2.0)]);
    let started = std::time::Instant::now();
    run_timed(&case, "one", 1);
    run_timed(&case, "three", 3);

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
    pause(10);
    NVIDIA.label("polydra.dev/pause.nvidia-");
    pause(LIFETIME.saturating_sub(started.elapsed().as_secs()));
    let seconds = lifetime(&case, "one") + 3.0 * lifetime(&case, "three");

    let of_class =
        format!(r#"namespace={:?}, class="billed", implementation="hopper""#, case.namespace);
    let held = format!("polydra_device_held_ratio{{namespace={:?}}}", case.namespace);
    prometheus.expect(&held, &[]);
    // The rate of a counter that has stopped is not extended to the end of the range.
    pause(6);
    let total = |metric: &str, more: &str| {
        let query = format!("sum(increase(polydra_namespace_{metric}{{{of_class}{more}}}[1h]))");
        prometheus.query(&query).unwrap()[""]
    };
    let counted = total("device_seconds_total", "");
    let billed = total("cost_total", r#", state="allocated""#) / PRICE_PER_SECOND;
    println!("{seconds:.1} device-seconds ran, {counted:.1} were counted and {billed:.1} billed");
    assert!([counted, billed].iter().all(|found| (found / seconds - 1.0).abs() < 0.01));
}
