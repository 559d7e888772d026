//! Readings, from the stand-in NVML through its process to the agent's port.

use std::io::{Read, Write};
use std::net::TcpStream;

use polydra_sim::nvidia::{self, Gpu};
use polydra_sim::{Load, pci, set_load};
use serde_json::{Value, json};

use crate::node::*;

const LOAD: Load = Load {
    utilization: 0.8,
    memory_bytes: 5 << 30,
    processes: 3,
    power_watts: 250.0,
    temperature_celsius: 71.0,
};

pub fn fetch(node: &SimulatedNode, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(node.http).ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some(answer.split_once("\r\n\r\n")?.1.into())
}

fn reading(node: &SimulatedNode, device: &str) -> Option<Value> {
    let all: Value = serde_json::from_str(&fetch(node, "/telemetry")?).ok()?;
    all["devices"].as_array()?.iter().find(|reading| reading["name"] == device).cloned()
}

#[track_caller]
pub fn await_reading(node: &SimulatedNode, device: &str, expected: Value) {
    let has =
        |seen: &Value| expected.as_object().unwrap().iter().all(|(key, value)| seen[key] == *value);
    wait_for(&expected.to_string(), || reading(node, device), |seen| seen.iter().any(has));
}

#[test]
fn each_gpu_and_instance_is_read_alone_and_one_that_hangs_or_sleeps_costs_no_other() {
    let split = vec![("3g.40gb", 2, 0, 40192), ("1g.10gb", 7, 0, 9728)];
    let gpus = [Gpu::h100(1, 1), Gpu::h100(2, 2), Gpu::a100(3, 3, Some(split)), h100()];
    let [busy, idle] =
        ["3g-40gb-2-0", "1g-10gb-7-0"].map(|name| format!("nvidia-0000-03-00-0--{name}"));
    let mut node = SimulatedNode::new(&gpus, "");
    nvidia::set_faults(&node.tree, "nvmlDeviceGetUtilizationRates hang 01:00.0").unwrap();
    nvidia::set_readings(&node.tree, "18:00.0 ecc-corrected 4").unwrap();
    node.tree.facts(&pci::dir(2), &[("power/runtime_status", "suspended")]).unwrap();
    set_load(&node.tree, &busy, &LOAD).unwrap();
    node.start(None);

    await_reading(&node, GPU, json!({"utilization": 0.0, "memoryUsedBytes": 0, "processes": 0}));
    set_load(&node.tree, GPU, &LOAD).unwrap();
    await_reading(
        &node,
        GPU,
        json!({
            "utilization": 0.8, "memoryUsedBytes": 5_u64 << 30, "processes": 3,
            "temperatureCelsius": 71.0, "powerWatts": 250.0, "energyJoules": 1000.0,
            "correctedErrors": 4, "uncorrectedErrors": 0,
        }),
    );
    await_reading(
        &node,
        &busy,
        json!({
            "utilization": null, "memoryUsedBytes": 5_u64 << 30, "processes": 3, "powerWatts": null,
        }),
    );
    await_reading(&node, &idle, json!({"utilization": null, "memoryUsedBytes": 0, "processes": 0}));
    await_reading(
        &node,
        "nvidia-0000-02-00-0",
        json!({"asleep": true, "temperatureCelsius": null}),
    );
    node.hold("nvidia-0000-01-00-0");
}

#[test]
fn a_gpu_that_is_split_on_demand_has_its_parts_memory_and_no_utilization() {
    let mut node = SimulatedNode::new(&[h100()], ON_DEMAND);
    node.start(None);
    node.hold(&part("3g.40gb", 4));
    await_reading(&node, GPU, json!({"utilization": null, "memoryUsedBytes": 0, "processes": 0}));
    set_load(&node.tree, &part("3g.40gb", 4), &LOAD).unwrap();
    await_reading(
        &node,
        GPU,
        json!({"utilization": null, "memoryUsedBytes": (5_u64 << 30) + (1 << 20), "processes": 3}),
    );
}

#[test]
fn what_cannot_be_known_from_a_pod_or_of_numa_memory_is_unknown() {
    let mut node = SimulatedNode::new(&[h100()], "");
    node.start(None);
    let left_behind = Load { utilization: 0.0, processes: 0, ..LOAD };
    nvidia::set_readings(&node.tree, "18:00.0 numa-node 2").unwrap();
    set_load(&node.tree, GPU, &left_behind).unwrap();
    await_reading(&node, GPU, json!({"powerWatts": 250.0, "memoryUsedBytes": 0, "processes": 0}));

    // The agent is now in another PID namespace than the host's first process.
    node.tree.symlink("proc/1/ns/pid", "pid:[1]").unwrap();
    await_reading(
        &node,
        GPU,
        json!({"powerWatts": 250.0, "memoryUsedBytes": null, "processes": null}),
    );
    set_load(&node.tree, GPU, &LOAD).unwrap();
    await_reading(&node, GPU, json!({"memoryUsedBytes": 5_u64 << 30, "processes": null}));
}
