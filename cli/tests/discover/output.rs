//! The formats of `polydra discover`, and its errors.

use serde_json::json;

use crate::*;

#[test]
fn json_has_its_published_shape() {
    let (_dir, tree) = simulate("h100x8");
    let found = Found::on(&tree);
    assert_eq!(found.devices().len(), 8);
    found.assert_no_problems();
    assert_eq!(
        found.devices()[4],
        json!({
            "name": "nvidia-0000-9a-00-0", "healthy": true,
            "capacity": {"memory": "85520809984"},
            "attributes": {
                "vendor": "nvidia", "kind": "gpu", "model": "h100", "architecture": "sm_90",
                "runtime": "cuda", "id": "GPU-5a1e009a-7c3b-4f0e-9d21-00000000009a",
                "memoryGiB": 80, "precisions": "fp64,tf32,fp16,bf16,fp8,int8",
                "interconnect": "nvlink", "partition": "", "resourceName": "nvidia.com/gpu",
                "shared": false, "rdma": true, "ecc": true, "driverVersion": "550.163.1",
                "stack": "", "island": "nvlink-0000:18:00.0",
                "resource.kubernetes.io/pciBusID": "0000:9a:00.0",
                "resource.kubernetes.io/pcieRoot": "pci0000:90",
                "resource.kubernetes.io/numaNode": 1,
            },
        })
    );
}

#[test]
fn every_format_shows_the_same_devices() {
    let (_dir, tree) = simulate("mixed");
    let yaml = |format| {
        serde_saphyr::from_str::<Value>(&stdout(tree.root(), &["-o", format, "--node-name=edge"]))
            .unwrap()
    };
    assert_eq!(yaml("yaml"), Found::on(&tree).0);
    let slice = yaml("slices");
    assert_eq!(
        (&slice["kind"], &slice["spec"]["pool"]["name"]),
        (&json!("ResourceSlice"), &json!("edge"))
    );
    assert_eq!(
        slice["spec"]["devices"][1]["attributes"]["driverVersion"],
        json!({"version": "550.163.1"})
    );
    assert_eq!(
        stdout(tree.root(), &[]),
        "\
NAME                    HEALTHY  KIND  MODEL       ARCH     GIB  LINK  DRIVER     PRECISIONS
amd-0000-23-00-0        yes      gpu   rx7900xtx   gfx1100  24   pcie  6.12.12    fp16,bf16,int8
nvidia-0000-11-00-0     yes      gpu   l4          sm_89    24   pcie  550.163.1  \
         tf32,fp16,bf16,fp8,int8,int4
intel-gpu-0000-00-02-0  yes      igpu  raptorlake  rpl-s    0    none  0.0.0      -
"
    );
}

#[test]
fn the_table_says_what_is_enforced_on_shared_devices() {
    let (_dir, tree) = simulate("mixed");
    let rule = "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\nsharing: [{by: memory}]\n";
    tree.write("config.yaml", rule).unwrap();
    tree.write("sys/fs/cgroup/cgroup.controllers", "dmem\n").unwrap();
    tree.write("sys/fs/cgroup/dmem.capacity", "drm/0000:23:00.0/vram 25753026560\n").unwrap();
    let table = stdout(tree.root(), &[&format!("--config={}", tree.path("config.yaml").display())]);
    let last_of = |start| {
        table.lines().find(|line| line.starts_with(start)).unwrap().rsplit(' ').next().unwrap()
    };
    assert_eq!(["NAME", "amd", "intel"].map(last_of), ["ENFORCED", "memory", "-"], "{table}");
}

#[test]
fn a_host_with_no_accelerator_is_no_error() {
    let (_dir, tree) = empty_host();
    assert_eq!(Found::on(&tree).0, json!({"devices": [], "problems": []}));
}

#[test]
fn the_example_config_excludes_by_label() {
    let (_dir, tree) = simulate("mixed");
    let config = concat!("--config=", env!("CARGO_MANIFEST_DIR"), "/../examples/node-config.yaml");
    assert_eq!(Found::at(tree.root(), &[config]).devices().len(), 2);
    assert_eq!(
        Found::at(tree.root(), &[config, "--node-labels=a=b,pool=inference"]).names(),
        ["nvidia-0000-11-00-0"]
    );
}

#[test]
fn bad_input_stops_it_with_the_file_field_and_expected_value() {
    let (_dir, tree) = empty_host();
    tree.write(
        "bad.yaml",
        "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\nexclude: [{ecc: maybe}]\n",
    )
    .unwrap();
    let config = |name| format!("--config={}", tree.path(name).display());
    for (root, flag, expected) in [
        (
            "",
            config("bad.yaml"),
            "bad.yaml: document 1: exclude[0].ecc: expected true or false, found \"maybe\"",
        ),
        ("", config("absent.yaml"), "absent.yaml: No such file"),
        ("", "-o=xml".into(), "possible values: table, json, yaml, slices"),
        ("absent", "-o=json".into(), "absent: expected a directory"),
    ] {
        let output = run(&tree.path(root), &[&flag]);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{flag}: {error}");
    }
}
