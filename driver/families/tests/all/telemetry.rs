//! Each family's readings under a known load.

use std::time::{Duration, Instant};

use polydra_model::{Labels, Reading};
use polydra_sim::{Load, neuron, pci, set_load};
use serde_json::json;

use crate::served::Served;
use crate::*;

const GIB: u64 = 1 << 30;
const LOAD: Load = Load {
    utilization: 0.8,
    memory_bytes: 5 * GIB + 1,
    processes: 3,
    power_watts: 250.0,
    temperature_celsius: 71.5,
};

/// Runs the calling test again, in a process that has the host's ioctls and counters.
fn preloaded(profile: &str, test: impl FnOnce(&Tree)) {
    if let Some(root) = std::env::var_os("PRELOADED_HOST") {
        return test(&Tree::open(root.as_ref()));
    }
    let (_dir, tree) = simulate(profile);
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .envs([("PRELOADED_HOST", tree.root()), ("LD_PRELOAD", &tree.preload())])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

impl Served {
    fn read(&self, place: usize) -> Reading {
        self.family.telemetry(&self.host, &self.found.devices[place])
    }

    fn load(&self, tree: &Tree, place: usize, load: Load) {
        set_load(tree, &self.found.devices[place].name, &load).unwrap();
    }

    /// Asserts that a device has these figures and no others, apart from the raw ones.
    #[track_caller]
    fn assert_reads(&self, place: usize, expected: Value) {
        let expected: Reading = serde_json::from_value(expected).unwrap();
        assert_eq!(Reading { raw: Default::default(), ..self.read(place) }, expected);
    }

    /// Reads until the rates are right. One can be off when the machine stalls between reading a
    /// counter and the clock.
    #[track_caller]
    fn await_rates(&self, place: usize, utilization: f64, watts: Option<f64>) -> Reading {
        let started = Instant::now();
        loop {
            let reading = self.read(place);
            if reading.utilization.is_some_and(|part| (part - utilization).abs() < 0.02)
                && reading.power_watts.map(f64::round) == watts
            {
                return reading;
            }
            assert!(started.elapsed() < Duration::from_secs(60), "{reading:?}");
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Suspends a device. A read of any of the `waking` files then hangs, and the log of opened nodes
/// starts afresh.
fn put_to_sleep(tree: &Tree, dir: &str, waking: &[&str]) {
    tree.facts(dir, &[("power/runtime_status", "suspended")]).unwrap();
    waking.iter().for_each(|file| tree.hang(format!("{dir}/{file}")).unwrap());
    tree.write(".polydra-sim/opened", "").unwrap();
}

fn opened(tree: &Tree) -> String {
    std::fs::read_to_string(tree.path(".polydra-sim/opened")).unwrap()
}

#[test]
fn an_amd_gpu_has_every_figure_but_energy() {
    let (_dir, tree) = simulate("mi300x-x8");
    let (served, dir) = (Served::on(&tree, "amd"), pci::dir(0x27));
    served.load(&tree, 1, LOAD);
    let errors = [("ras/aca_umc", "ue: 1\nce: 7\nde: 2"), ("ras/aca_gfx", "ue: 0\nce: 4")];
    tree.facts(&dir, &errors).unwrap();
    served.assert_reads(
        1,
        json!({
            "utilization": 0.8, "memoryUsedBytes": LOAD.memory_bytes, "processes": 3,
            "temperatureCelsius": 71.5, "powerWatts": 250, "correctedErrors": 11,
            "uncorrectedErrors": 3,
        }),
    );
    assert_eq!(served.read(1).raw["ras_umc_de"], 2.0);
    served.assert_reads(
        0,
        json!({
            "utilization": 0, "memoryUsedBytes": 0, "processes": 0, "temperatureCelsius": 35,
            "powerWatts": 40, "correctedErrors": 0, "uncorrectedErrors": 0,
        }),
    );

    // As during a reset.
    tree.facts(&dir, &[("ras/aca_gfx", "Query currently inaccessible")]).unwrap();
    ["gpu_busy_percent", "hwmon"]
        .iter()
        .for_each(|file| tree.remove(format!("{dir}/{file}")).unwrap());
    served.assert_reads(1, json!({"memoryUsedBytes": LOAD.memory_bytes, "processes": 3}));
}

#[test]
fn an_amd_partition_has_only_its_own_processes() {
    let (_dir, tree) = simulate("mi300x-cpx");
    let served = Served::on(&tree, "amd");
    served.load(&tree, 11, LOAD);
    served.load(&tree, 12, Load { processes: 1, ..Load::default() });
    served.assert_reads(11, json!({"memoryUsedBytes": LOAD.memory_bytes, "processes": 3}));
    served.assert_reads(12, json!({"memoryUsedBytes": 0, "processes": 1}));
    served.assert_reads(8, json!({"memoryUsedBytes": 0, "processes": 0}));

    tree.remove("sys/class/kfd/kfd/proc").unwrap();
    served.assert_reads(11, json!({}));
    // A kernel too old to tell a process's memory.
    tree.facts("sys/class/kfd/kfd/proc/77", &[("pasid", "32769")]).unwrap();
    served.assert_reads(11, json!({}));
}

#[test]
fn a_radeon_shows_memory_that_kfd_does_not_know_and_is_left_asleep() {
    let (_dir, tree) = simulate("mixed");
    let (served, dir) = (Served::on(&tree, "amd"), pci::dir(0x23));
    tree.facts(&dir, &[("mem_info_vram_used", &(9 * GIB).to_string())]).unwrap();
    served.assert_reads(
        0,
        json!({
            "utilization": 0, "memoryUsedBytes": 9 * GIB, "temperatureCelsius": 35,
            "powerWatts": 40,
        }),
    );
    put_to_sleep(&tree, &dir, &["gpu_busy_percent", "hwmon/hwmon3/temp2_input"]);
    served.assert_reads(0, json!({"asleep": true, "memoryUsedBytes": 0, "processes": 0}));
}

#[test]
fn intel_gpus_get_their_rates_from_counters_on_either_driver() {
    preloaded("intel-arc", |tree| {
        let served = Served::on(tree, "intel-gpu");
        for place in [1, 2] {
            let first = served.read(place);
            assert_eq!(
                (first.utilization, first.power_watts, first.memory_used_bytes),
                (None, None, Some(0))
            );
            served.await_rates(place, 0.0, Some(40.0));
            served.load(tree, place, LOAD);
            let reading = served.await_rates(place, 0.8, Some(250.0));
            assert_eq!(
                (reading.memory_used_bytes, reading.temperature_celsius, reading.processes),
                (Some(LOAD.memory_bytes), Some(71.5), None)
            );
            assert!(reading.energy_joules.unwrap() > first.energy_joules.unwrap());
        }
        served.load(tree, 0, LOAD);
        assert_eq!(served.await_rates(0, 0.8, None).memory_used_bytes, None);

        served.assert_reads(4, json!({"memoryUsedBytes": 0}));
        served.load(tree, 4, LOAD);
        served.assert_reads(4, json!({"memoryUsedBytes": LOAD.memory_bytes}));
        served.assert_reads(3, json!({"memoryUsedBytes": 0}));

        put_to_sleep(tree, &pci::dir(0x14), &["tile0/gt0/gtidle/idle_residency_ms"]);
        put_to_sleep(tree, &pci::dir(0x25), &[]);
        [2, 4].into_iter().for_each(|place| served.assert_reads(place, json!({"asleep": true})));
        assert_eq!(opened(tree), "");
    });
}

#[test]
fn an_intel_gpu_that_may_not_idle_is_not_called_busy() {
    let (_dir, tree) = simulate("intel-arc");
    let served = Served::on(&tree, "intel-gpu");
    let files = [("rc6_enable", "0"), ("rc6_residency_ms", "0")];
    tree.facts(&format!("{}/drm/card2/gt/gt0", pci::dir(0x03)), &files).unwrap();
    assert_eq!(served.read(1).raw.len(), 0);
    std::thread::sleep(Duration::from_millis(250));
    served.assert_reads(1, json!({"temperatureCelsius": 35}));
}

#[test]
fn a_gaudi_is_asked_only_at_its_control_node() {
    preloaded("gaudi3x8", |tree| {
        let served = Served::on(tree, "gaudi");
        tree.write(".polydra-sim/opened", "").unwrap();
        served.load(tree, 2, LOAD);
        served.assert_reads(
            2,
            json!({
                "utilization": 0.8, "memoryUsedBytes": LOAD.memory_bytes, "processes": 1,
                "temperatureCelsius": 71.5, "powerWatts": 250,
            }),
        );
        assert_eq!(opened(tree), "/dev/accel/accel_controlD0 r\n");
        served.assert_reads(
            3,
            json!({
                "utilization": 0, "memoryUsedBytes": 0, "processes": 0,
                "temperatureCelsius": 35, "powerWatts": 40,
            }),
        );
        tree.answer_ioctl("dev/accel/accel_controlD0", "errno 16").unwrap();
        served.assert_reads(2, json!({"temperatureCelsius": 71.5}));
    });
}

#[test]
fn a_neuron_chip_has_memory_and_errors_in_either_layout() {
    for profile in ["trn2x16", "inf2x12"] {
        let (_dir, tree) = simulate(profile);
        let served = Served::on(&tree, "neuron");
        served.load(&tree, 5, LOAD);
        tree.facts(&neuron::dir(5), &[("stats/hardware/mem_ecc_uncorrected", "2")]).unwrap();
        served
            .assert_reads(5, json!({"memoryUsedBytes": LOAD.memory_bytes, "uncorrectedErrors": 2}));
        served.assert_reads(4, json!({"memoryUsedBytes": 0, "uncorrectedErrors": 0}));
        let raw = served.read(5).raw;
        assert_eq!((raw["power_utilization"], raw["hw_error"]), (50.0, 0.0));
    }
}

#[test]
fn a_neuron_core_has_only_its_own_memory() {
    let (_dir, tree) = simulate("trn2x16");
    let settings = json!({"neuron": {"resource": "neuroncore"}});
    let served = Served::with(&tree, "neuron", settings, Labels::new());
    served.load(&tree, 6, LOAD);
    served.assert_reads(6, json!({"memoryUsedBytes": LOAD.memory_bytes}));
    [5, 7].into_iter().for_each(|place| served.assert_reads(place, json!({"memoryUsedBytes": 0})));
    assert_eq!(Served::on(&tree, "neuron").read(1).memory_used_bytes, Some(LOAD.memory_bytes));
}

#[test]
fn a_tpu_tells_only_whether_it_is_open() {
    for profile in ["tpu-v6e", "tpu-7x"] {
        let (_dir, tree) = simulate(profile);
        let served = Served::on(&tree, "tpu");
        served.load(&tree, 1, LOAD);
        served.assert_reads(1, json!({"processes": 1}));
        served.assert_reads(0, json!({"processes": 0}));
    }
    Served::on(&simulate("tpu-v4").1, "tpu").assert_reads(0, json!({}));
}

#[test]
fn an_intel_npu_counts_its_busy_time() {
    preloaded("edge", |tree| {
        let (served, started) = (Served::on(tree, "npu"), Instant::now());
        let idle = served.read(0);
        assert_eq!((idle.busy_seconds, idle.memory_used_bytes), (Some(0.0), Some(0)));
        served.load(tree, 0, LOAD);
        std::thread::sleep(Duration::from_millis(250));
        let (reading, most) = (served.read(0), started.elapsed().as_secs_f64() * 0.8);
        assert!((0.199..most + 0.001).contains(&reading.busy_seconds.unwrap()), "{reading:?}");
        assert_eq!(reading.memory_used_bytes, Some(LOAD.memory_bytes));
        served.assert_reads(1, json!({}));
    });
}

#[test]
fn a_jetson_has_its_load_and_its_own_thermal_zone() {
    let (_dir, tree) = simulate("jetson");
    let served = Served::on(&tree, "jetson");
    served.load(&tree, 0, LOAD);
    served.assert_reads(0, json!({"utilization": 0.8, "temperatureCelsius": 71.5}));
    put_to_sleep(&tree, "sys/devices/platform/bus@0/17000000.gpu", &["load"]);
    served.assert_reads(0, json!({"asleep": true}));
}

#[test]
fn a_custom_device_has_what_its_hardware_monitor_gives() {
    let (_dir, tree) = simulate("edge");
    let settings = json!({
        "custom": [
            {
                "match": {"driver": "dfl-pci"}, "nodes": ["/dev/dfl-port.*"],
                "attributes": {"vendor": "intel", "kind": "fpga", "model": "d5005"},
            },
        ],
    });
    let (served, dir) = (Served::with(&tree, "custom", settings, Labels::new()), pci::dir(0x3b));
    let sensors = [
        ("temp1_input", "44000"),
        ("temp2_input", "52500"),
        ("temp2_max", "90000"),
        ("temp3_input", "2147483647"),
        ("power1_input", "61000000"),
        ("energy1_input", "9000000"),
    ];
    tree.facts(&format!("{dir}/hwmon/hwmon1"), &sensors).unwrap();
    served
        .assert_reads(0, json!({"temperatureCelsius": 52.5, "powerWatts": 61, "energyJoules": 9}));
    served.assert_reads(1, json!({}));
    put_to_sleep(&tree, &dir, &["hwmon/hwmon1/temp1_input"]);
    served.assert_reads(0, json!({"asleep": true}));
}
