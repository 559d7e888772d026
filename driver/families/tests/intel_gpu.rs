//! Intel GPUs and their virtual functions.

use polydra_sim::intel::Gpu;
use polydra_sim::pci;
use serde_json::json;

use crate::*;

#[test]
fn arc_cards_on_both_drivers_and_virtual_functions_in_place_of_their_card() {
    let (_dir, tree) = simulate("intel-arc");
    let found = Found::on(&tree);
    found.assert_no_problems();
    let names = ["00-02-0", "03-00-0", "14-00-0", "25-00-0--vf-0", "25-00-0--vf-1"];
    assert_eq!(found.names(), names.map(|name| format!("intel-gpu-0000-{name}")));
    assert_eq!(found.memory(), [None, Some(16288), Some(24480), Some(8192), Some(8192)]);
    found.assert_attributes(
        0,
        json!({"kind": "igpu", "model": "raptorlake", "memoryGiB": 0, "interconnect": "none"}),
    );
    found.assert_attributes(
        1,
        json!({"kind": "gpu", "model": "a770", "memoryGiB": 16, "runtime": "oneapi"}),
    );
    found.assert_attributes(
        4,
        json!({
            "model": "b60", "partition": "vf", "parent": "0000:25:00.0", "memoryGiB": 8,
            "resource.kubernetes.io/pciBusID": "0000:25:00.2",
        }),
    );

    tree.facts(&pci::dir(0x25).replace("25:00.0", "25:00.1"), &[("uevent", "DRIVER=vfio-pci")])
        .unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.names()[3..], ["intel-gpu-0000-25-00-0--vf-1"]);
    found.assert_problem("it is not bound to the i915 or xe driver");
}

#[test]
fn a_max_has_the_memory_of_both_tiles_or_without_the_ioctl_that_of_its_model() {
    let (_dir, tree) = simulate("intel-max");
    let attributes = json!({
        "model": "max1550", "architecture": "pvc", "memoryGiB": 128,
        "interconnect": "xelink", "island": "xelink", "ecc": true,
        "driverVersion": "1.23.10",
    });
    for (found, mib) in [(Found::on(&tree), Some(131_072)), (Found::without_ioctls(&tree), None)] {
        found.assert_attributes(3, attributes.clone());
        assert_eq!((found.memory(), found.unhealthy()), (vec![mib; 4], vec![]));
    }
}

#[test]
fn the_card_node_is_asked_if_the_render_node_refuses() {
    let (_dir, tree) = empty_host();
    Gpu::b60(1).add(&tree, 0).unwrap();
    tree.answer_ioctl("dev/dri/renderD128", "denied").unwrap();
    assert_eq!(Found::on(&tree).memory(), [Some(24480)]);
}

#[test]
fn a_wedged_card_takes_its_virtual_functions_with_it_and_a_dump_is_no_fault() {
    let (_dir, tree) = simulate("intel-arc");
    tree.answer_ioctl("dev/dri/renderD131", "errno 125").unwrap();
    tree.facts(&pci::dir(0x14), &[("survivability_mode", "Boot")]).unwrap();
    tree.facts(&pci::dir(0x03), &[("drm/card2/error", "GPU HANG: ecode 12:1:85dffffb")]).unwrap();
    let found = Found::on(&tree);
    assert_eq!(found.unhealthy(), [2, 3, 4]);
    found.assert_problem("(wedged)");
    found.assert_problem("(survivability-mode)");
}

#[test]
fn common_integrated_gpus_have_a_model() {
    for (device_id, model, architecture, precisions) in [
        (0x3e92, "coffeelake", "cfl", ""),
        (0x9a49, "tigerlake", "tgllp", ""),
        (0x46d1, "alderlake", "adl-n", ""),
        (0x7d55, "meteorlake", "mtl-h", ""),
        (0x64a0, "lunarlake", "lnl-m", "fp16,bf16,int8,int4"),
    ] {
        let (_dir, tree) = empty_host();
        let dir = pci::Function::at(1, (0x8086, device_id), 0x030000, "i915").add(&tree).unwrap();
        pci::add_drm(&tree, &dir, 0, 128).unwrap();
        let expected = json!({
            "kind": "igpu", "model": model, "architecture": architecture,
            "precisions": precisions,
        });
        Found::on(&tree).assert_attributes(0, expected);
    }
}

#[test]
fn a_gpu_whose_driver_cannot_be_asked_is_a_problem() {
    let (_dir, tree) = simulate("intel-arc");
    // A plain file opens, and then refuses every ioctl.
    for node in std::fs::read_dir(tree.path(format!("{}/drm", pci::dir(0x03)))).unwrap() {
        tree.write(Path::new("dev/dri").join(node.unwrap().file_name()), "").unwrap();
    }
    Found::without_ioctls(&tree)
        .assert_problem("its faults would go unseen: its driver cannot be asked");
}
