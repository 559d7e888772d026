//! Which devices the kubelet picks, and which sets the agent refuses.

use polydra_sim::nvidia;

use crate::harness::*;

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
