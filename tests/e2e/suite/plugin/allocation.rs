//! Which devices the kubelet picks, and which sets the agent refuses.

use polydra_sim::nvidia;

use crate::harness::*;

#[test]
fn a_pod_has_one_record_of_its_gpus_even_if_the_agent_restarts() {
    let case = Case::new();
    NVIDIA.await_allocatable(GPU, 8);
    let records = |count| {
        let fields = "--field-selector=reason=AllocationRecord";
        let events = || items(&["events", "-n", &case.namespace, fields]);
        let record = |event: &Value| text(&event["metadata"]["annotations"]["polydra.dev/record"]);
        Vec::from_iter(wait_for("the records", events, |all| all.len() == count).iter().map(record))
    };
    case.run_old("pod", GPU, 2);
    let record: Value = serde_json::from_str(&records(1)[0]).unwrap();
    let devices = record["devices"].as_array().unwrap();
    let held = wait_for("its GPUs", || NVIDIA.held_by("pod"), |held| held.len() == 2);
    let mut names = Vec::from_iter(devices.iter().map(|device| text(&device["device"])));
    names.sort();
    assert_eq!((names, &devices[0]["model"]), (held, &json!("h100")));
    assert_eq!(record["podUid"], case.pod("pod")["metadata"]["uid"]);

    NVIDIA.kill_agent();
    NVIDIA.await_allocatable(GPU, 8);
    case.run_old("later", GPU, 1);
    records(2);
    let printed = || {
        let log = NVIDIA.agent_log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let ours = lines.filter(|line| line["namespace"] == *case.namespace);
        Vec::from_iter(ours.map(|line| text(&line["pod"])))
    };
    await_eq(printed, ["later"]);
}

#[test]
fn the_kubelet_is_led_to_linked_gpus_and_a_part_of_a_tpu_host_is_refused_with_the_reason() {
    let case = Case::new();
    case.simulate(NVIDIA, "h100-nvl", 4);
    case.simulate(AMD, "tpu-v4", 4);
    NVIDIA.await_allocatable(GPU, 4);
    AMD.await_allocatable("google.com/tpu", 4);

    // Left to itself, the kubelet would get all of this right one time in nine.
    let pairs = ["/dev/nvidia0 /dev/nvidia2", "/dev/nvidia1 /dev/nvidia3"];
    let singles = ["first", "second"].map(|pod| case.run_old(pod, GPU, 1));
    assert!(pairs.iter().any(|pair| singles.iter().all(|gpu| pair.contains(gpu))), "{singles:?}");
    case.end("second");
    let pair = case.run_old("pair", GPU, 2);
    assert!(pairs.contains(&pair.as_str()), "{pair}");

    case.apply(&old_pod("part", "google.com/tpu", 2));
    case.await_event("part", "libtpu needs all 4 chips of a v4 host, not 2");
    case.run_old("whole", "google.com/tpu", 4);
    assert_eq!(
        case.sh("whole", "cd /dev; echo accel* $TPU_TOPOLOGY"),
        "accel0 accel1 accel2 accel3 2x2x1"
    );
}

#[test]
fn an_unhealthy_gpu_is_counted_and_not_given_out_until_it_recovers() {
    let case = Case::new();
    let tree = case.hardware(NVIDIA);
    nvidia::set_readings(&tree, "18:00.0 ecc 1").unwrap();
    NVIDIA.await_allocatable(GPU, 7);
    assert_eq!(NVIDIA.amount("capacity", GPU), Some(8));
    let sound = case.run_old("sound", GPU, 7);
    assert!(!sound.contains("/dev/nvidia2"), "{sound}");

    case.apply(&old_pod("waits", GPU, 1));
    case.await_event("waits", "Insufficient nvidia.com/gpu");
    nvidia::set_readings(&tree, "").unwrap();
    case.await_running("waits");
    assert_eq!(case.usable_gpus("waits"), "/dev/nvidia2");
}
