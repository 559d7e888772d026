//! Sysfs trees and `nvidia-smi` output from real machines, unchanged, against their recorded ground
//! truth.

use polydra_model::Reading;
use polydra_sim::nvidia::smi;
use serde_json::json;

use crate::harness::captures::{self, unpack};
use crate::served::Served;
use crate::*;

fn capture(name: &str) -> Found {
    Found::at(&unpack(name).path().join(name), &[])
}

fn assert_one_gpu(capture_name: &str, name: &str, bytes: &str, attributes: Value) {
    let found = capture(capture_name);
    found.assert_no_problems();
    assert_eq!(found.names(), [name]);
    assert_eq!(found.devices()[0]["capacity"]["memory"], bytes);
    found.assert_attributes(0, attributes);
    found.assert_attributes(
        0,
        json!({"partition": "", "island": null, "resource.kubernetes.io/numaNode": null}),
    );
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn an_mi25_on_a_kernel_that_omits_keys() {
    let attributes = json!({
        "model": "mi25", "kind": "gpu", "architecture": "gfx900", "id": "c34ec50444dd0a6c",
        "memoryGiB": 16, "precisions": "",
    });
    assert_one_gpu("amd-mi25-old-kernel", "amd-0000-19-00-0", "17163091968", attributes);
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn an_apu_has_its_share_of_host_memory_not_its_carve_out() {
    let attributes = json!({
        "model": "780m", "kind": "igpu", "architecture": "gfx1103", "id": "0000:64:00.0",
        "memoryGiB": 29, "ecc": false,
    });
    assert_one_gpu("amd-radeon-780m-apu", "amd-0000-64-00-0", "31433977856", attributes);
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn a_consumer_card_with_padded_files_and_no_kfd() {
    let attributes = json!({
        "model": "rx6900xt", "kind": "gpu", "architecture": "gfx1030",
        "id": "946d7e1ef9b172dd", "memoryGiB": 16,
    });
    assert_one_gpu("amd-rx6900xt", "amd-0000-0c-00-0", "17163091968", attributes);
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn eight_mi300x_in_cpx_of_which_one_lacks_a_partition() {
    let found = capture("amd-mi300x-cpx");
    found.assert_no_problems();
    assert_eq!(found.devices().len(), 63);
    let gpus = [
        ("05", "e3aa140f9a5f9e31"),
        ("27", "2250f807caf2231a"),
        ("47", "d802d560d4ba851d"),
        ("65", "a70757a01276547a"),
        ("85", "d465af38bcaa89bd"),
        ("a7", "bd5b5286da906cea"),
        ("c7", "b8f159dcba049de9"),
        ("e5", "dd197ad1b50577f6"),
    ];
    for (index, name) in found.names().into_iter().enumerate() {
        let ((bus, parent), part) = (gpus[index / 8], index % 8);
        assert_eq!(name, format!("amd-0000-{bus}-00-0--cpx-{part}"));
        found.assert_attributes(
            index,
            json!({
                "parent": parent, "id": format!("{parent}-{part}"), "partition": "cpx",
                "model": "mi300x", "memoryGiB": 0,
            }),
        );
    }
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn arc_cards_on_each_driver_have_the_size_of_their_model() {
    for (capture_name, name, model, gib) in [
        ("intel-b580-xe", "intel-gpu-0000-09-00-0", "b580", 12),
        ("intel-a380-i915", "intel-gpu-0000-0b-00-0", "a380", 6),
    ] {
        let found = capture(capture_name);
        found.assert_no_problems();
        assert_eq!(
            (found.names(), found.memory(), found.unhealthy()),
            (vec![name], vec![None], vec![])
        );
        found.assert_attributes(
            0,
            json!({
                "vendor": "intel", "kind": "gpu", "model": model, "memoryGiB": gib,
                "partition": "", "interconnect": "pcie",
                "resource.kubernetes.io/numaNode": null,
            }),
        );
    }
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn real_sensors_give_their_own_figures() {
    for (name, family, expected) in [
        (
            "amd-rx6900xt",
            "amd",
            json!({
                "utilization": 0.03, "memoryUsedBytes": 668_274_688,
                "temperatureCelsius": 59, "powerWatts": 36,
            }),
        ),
        (
            "amd-radeon-780m-apu",
            "amd",
            json!({"utilization": 0, "memoryUsedBytes": 1_272_893_440, "temperatureCelsius": 25}),
        ),
        (
            "intel-b580-xe",
            "intel-gpu",
            json!({"temperatureCelsius": 54, "energyJoules": 11_031.745_544}),
        ),
        (
            "intel-a380-i915",
            "intel-gpu",
            json!({"temperatureCelsius": 55, "energyJoules": 25_637.161_804}),
        ),
    ] {
        let dir = unpack(name);
        let Served { family, host, found } =
            Served::on(&Tree::open(&dir.path().join(name)), family);
        let reading = family.telemetry(&host, &found.devices[0]);
        // The i915 capture lacks the link from the function to its card, which has the counter.
        let idle = reading.raw.get("gt0_idle_residency_ms");
        assert_eq!(idle, name.ends_with("xe").then_some(&308_607.0));
        let expected: Reading = serde_json::from_value(expected).unwrap();
        assert_eq!(Reading { raw: Default::default(), ..reading }, expected, "{name}");
    }
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn an_integrated_gpu_whose_id_is_only_in_its_uevent() {
    let found = capture("intel-tigerlake-xe");
    found.assert_no_problems();
    found.assert_attributes(
        0,
        json!({"kind": "igpu", "model": "tigerlake", "architecture": "tgllp"}),
    );
}

/// Checks a host that is built from the real `nvidia-smi -q -x` of this model.
fn assert_real_smi(model: &str, count: usize, mib: u64, attributes: Value) {
    let (file, dir) =
        (captures::file(&format!("nvidia/{model}.xml")), tempfile::tempdir().unwrap());
    let found = Found::on(&smi::build(&file, dir.path()).unwrap());
    found.assert_no_problems();
    assert_eq!((found.memory(), found.unhealthy()), (vec![Some(mib); count], vec![]));
    for index in 0..count {
        found.assert_attributes(index, attributes.clone());
        found.assert_attributes(index, json!({"model": model, "ecc": true, "partition": ""}));
    }
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn a_real_a100() {
    assert_real_smi(
        "a100",
        1,
        40960,
        json!({"memoryGiB": 40, "driverVersion": "570.148.8", "fabric": null}),
    );
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn a_real_h100_board() {
    assert_real_smi(
        "h100",
        8,
        81559,
        json!({
            "memoryGiB": 80, "driverVersion": "580.105.8", "fabric": null,
            "interconnect": "nvlink",
        }),
    );
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn a_real_gb200_tray() {
    let fabric = "nvlink-00000001-0000-0000-0000-000000000001.2";
    assert_real_smi(
        "gb200",
        4,
        189471,
        json!({"memoryGiB": 186, "driverVersion": "580.173.2", "fabric": fabric}),
    );
}

#[test]
#[ignore = "needs the captures of real machines in POLYDRA_CAPTURES"]
fn a_real_t4() {
    assert_real_smi(
        "t4",
        1,
        15360,
        json!({
            "memoryGiB": 16, "driverVersion": "595.91.7",
            "resource.kubernetes.io/pciBusID": "0000:00:1e.0",
        }),
    );
}
