//! The GPU of a Jetson.

use polydra_families::{Families, Flags};
use polydra_model::{Context, Host};

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};
use serde_json::json;

use crate::*;

#[test]
fn a_jetson_is_offered_once_even_where_nvml_lists_its_gpu() {
    let (_dir, tree) = simulate("jetson");
    nvidia::install(
        &tree,
        &[Gpu { device_id: 0x2b00, product: "NVIDIA Thor", ..Gpu::l4(1, 0) }],
        Layout::Host,
        VERSION,
    )
    .unwrap();
    let found = Found::on(&tree);
    found.assert_no_problems();
    assert_eq!(found.names(), ["jetson-soc"]);
    found.assert_attributes(
        0,
        json!({
            "vendor": "nvidia", "kind": "igpu", "model": "orin", "architecture": "sm_87",
            "id": "1421622000001", "memoryGiB": 61, "driverVersion": "36.4.3",
        }),
    );

    nvidia::install(&tree, &[Gpu::l4(1, 0)], Layout::Host, VERSION).unwrap();
    assert_eq!(Found::on(&tree).names(), ["nvidia-0000-01-00-0"]);
}

#[test]
fn a_jetsons_files_may_be_saved_in_any_way_and_a_bad_line_is_named() {
    let (_dir, tree) = simulate("jetson");
    let file = "etc/nvidia-container-runtime/host-files-for-container.d/l4t.csv";
    tree.write(file, "\u{feff}# mine\r\ndev,/dev/nvmap\r\n").unwrap();
    Found::on(&tree).assert_no_problems();
    tree.write(file, "dev, /dev/nvmap\nlibrary, /x\n").unwrap();
    let found = Found::on(&tree);
    found.assert_problem("l4t.csv, line 2: expected dev, lib, sym or dir");
    assert_eq!((found.names().len(), found.unhealthy().len()), (1, 0));
}

#[test]
fn a_jetson_gets_its_release_file_what_its_links_lead_to_and_a_newer_cuda_of_the_images() {
    let (_dir, tree) = simulate("jetson");
    if !tree.has_real_nodes() {
        return polydra_sim::skipped("making device nodes needs root");
    }
    let list = "lib, /usr/lib/aarch64-linux-gnu/nvidia/libcuda.so.1.1\nsym, /etc/vulkan/icd.json";
    tree.write("etc/nvidia-container-runtime/host-files-for-container.d/drivers.csv", list)
        .unwrap();
    tree.symlink("etc/vulkan/icd.json", "/etc/alternatives/icd").unwrap();
    tree.symlink("etc/alternatives/icd", "../../opt/icd.json").unwrap();
    tree.write("opt/icd.json", "{}").unwrap();

    let (families, host) = (Families::new(&Flags::default()), Host::new(tree.root()));
    let jetson = families.named("jetson").unwrap();
    let device = jetson.discover(&host, &Context::default()).devices.remove(0);
    let edits = jetson.device_edits(&host, &device).unwrap();
    let mounted = Vec::from_iter(edits.files.mounts.keys().map(|path| path.to_str().unwrap()));
    assert_eq!(mounted, ["/etc/nv_tegra_release", "/opt/icd.json"]);
    assert_eq!(edits.files.links[Path::new("/etc/vulkan/icd.json")], Path::new("/opt/icd.json"));
    let compat = edits.libraries[0].image_override.as_ref().unwrap();
    assert_eq!(
        (compat.dir.to_str().unwrap(), &*compat.host_version),
        ("/usr/local/cuda/compat_orin", "12.6")
    );
}
