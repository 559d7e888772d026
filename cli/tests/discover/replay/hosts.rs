//! Each kind of host comes back from its capture.

use polydra_sim::nvidia::real_driver::{self, Packaging};
use polydra_sim::nvidia::{self, Layout};
use polydra_sim::{PROFILES, pci};

use super::*;

#[test]
fn every_profile_discovers_the_same_after_a_replay() {
    for profile in PROFILES {
        println!("{}", profile.name);
        let (_dir, tree) = simulate(profile.name);
        let file = round_trip(tree.root(), &[]);
        assert!(!file.contains(".polydra-sim") && !file.contains(tree.root().to_str().unwrap()));
    }
}

#[test]
fn every_layout_of_nvidias_driver_comes_back_without_its_code() {
    for layout in Layout::ALL {
        println!("{layout:?}");
        let (_dir, tree) = empty_host();
        nvidia::install(&tree, &[nvidia::Gpu::l4(0x11, 0)], layout, nvidia::VERSION).unwrap();
        let file = round_trip(tree.root(), &[]);
        assert!(
            file.contains("libnvidia-ml.so") && !file.contains("ELF") && !file.contains("f0VMR")
        );
        assert_eq!(Replayed::of(&file).found().column("model"), ["l4"]);
    }
}

fn one_l4() -> (TempDir, Tree) {
    let (dir, tree) = empty_host();
    nvidia::install(&tree, &[nvidia::Gpu::l4(0x11, 0)], Layout::Host, nvidia::VERSION).unwrap();
    (dir, tree)
}

#[test]
fn a_driver_that_only_links_or_the_linker_cache_lead_to_comes_back() {
    let (_dir, tree) = one_l4();
    let store = "/nix/store/aaaa-nvidia-1.2.3.4/lib";
    fs::create_dir_all(tree.path(store)).unwrap();
    fs::rename(
        tree.path(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)),
        tree.path(store),
    )
    .unwrap();
    let assert_comes_back = |flags: &[&str]| {
        assert_eq!(Replayed::of(round_trip(tree.root(), flags)).found().column("model"), ["l4"]);
    };
    assert_comes_back(&["--nvidia-driver-root", "/nix/store/aaaa-nvidia-1.2.3.4"]);

    for file in fs::read_dir(tree.path(store)).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        tree.symlink(format!("nix/store/bbbb/lib/{name}"), format!("{store}/{name}")).unwrap();
    }
    tree.symlink("run/opengl-driver", "/nix/store/bbbb").unwrap();
    assert_comes_back(&[]);

    if !tree.has_real_nodes() {
        return polydra_sim::skipped("ldconfig needs root to work under another root");
    }
    tree.remove("run/opengl-driver").unwrap();
    tree.write("etc/ld.so.conf", store).unwrap();
    assert!(Command::new("/sbin/ldconfig").arg("-r").arg(tree.root()).status().unwrap().success());
    assert_comes_back(&[]);
}

#[test]
fn the_real_drivers_files_come_back_without_their_content() {
    let Some(packages) = real_driver::packages() else { return };
    for packaging in [Packaging::Debian, Packaging::Flat] {
        let (_dir, tree) = one_l4();
        real_driver::install(&tree, &packages, packaging).unwrap();
        let file = round_trip(tree.root(), &[]);
        assert!(file.len() < 32 << 10 && !file.contains("base64"), "{file}");
        assert_eq!(Replayed::of(file).found().column("model"), ["l4"]);
    }
}

#[test]
fn nvmls_failures_come_back() {
    for faults in [
        "nvmlInit 18",
        "nvmlDeviceGetMemory 16 47:00.0",
        "nvmlDeviceGetUUID 999 87:00.0",
        "nvmlDeviceGetName crash",
        "nvmlInit hang",
    ] {
        println!("{faults}");
        let (_dir, tree) = simulate("a100-mig");
        nvidia::set_faults(&tree, faults).unwrap();
        let flags = if faults.ends_with("hang") { &["--discovery-timeout=1"][..] } else { &[] };
        let file = round_trip(tree.root(), flags);
        assert_ne!(Replayed::of(file).found().0["problems"], json!([]));
    }
    let (_dir, tree) = simulate("a100-mig");
    nvidia::set_fabric_manager(&tree, 3).unwrap();
    Replayed::of(round_trip(tree.root(), &[])).found().assert_problem("fabric manager");
}

#[test]
fn a_multi_node_nvlink_domain_comes_back_under_another_name() {
    let (_dir, tree) = simulate("h100x8");
    nvidia::set_readings(&tree, "18:00.0 clique 32766").unwrap();
    let fabric = Replayed::of(round_trip(tree.root(), &[])).found().column("fabric")[0].clone();
    assert!(fabric.is_string() && fabric != Found::on(&tree).column("fabric")[0]);
}

#[test]
fn the_config_and_labels_come_back_and_still_choose_the_same_devices() {
    let (_dir, tree) = simulate("mi300x-x8");
    let serial = Found::on(&tree).column("id")[2].clone();
    let rules =
        format!("nodeSelector: {{kubernetes.io/hostname: larch}}\nexclude: [{{id: {serial}}}]");
    let flags = [&config(&tree, &rules), "--node-labels=kubernetes.io/hostname=larch"];
    let file = round_trip(tree.root(), &flags);
    assert!(!file.contains("larch") && !file.contains(serial.as_str().unwrap()));
    assert_eq!(Replayed::of(&file).found().devices().len(), 7);
}

#[test]
fn names_of_pools_and_clusters_and_every_name_of_a_list_are_hidden() {
    let (_dir, tree) = simulate("tpu-v4");
    let earlier = std::fs::read_to_string(tree.path("etc/tpu/tpu-env")).unwrap();
    let peers = "TPU_WORKER_HOSTNAMES: 'acme-0.svc,acme-1.svc'\nMEGASCALE_COORDINATOR_ADDRESS: \
                 'acme.internal:8080'\n";
    tree.write("etc/tpu/tpu-env", format!("{earlier}\n{peers}")).unwrap();
    let labels = "--node-labels=agentpool=acmegpu,kubernetes.azure.com/cluster=MC_acme_eastus";
    let file = round_trip(tree.root(), &[labels]);
    assert!(file.contains("TPU_WORKER_HOSTNAMES") && !file.contains("acme"), "{file}");
}

#[test]
fn partitions_on_demand_come_back() {
    let (_dir, tree) = simulate("a100-mig");
    let file = round_trip(tree.root(), &[&config(&tree, "partitions: [{onDemand: true}]")]);
    assert!(!Replayed::of(file).found().0["onDemand"].as_array().unwrap().is_empty());
}

#[test]
fn declared_devices_come_back_without_the_hosts_disks() {
    let (_dir, tree) = simulate("edge");
    tree.device_node("dev/sda", (8, 0), None).unwrap();
    tree.symlink("dev/disk/by-id/ata-Acme_SSD_S4EVNX0R912345", "../../sda").unwrap();
    let declaration =
        "{match: {node: /dev/dfl-port.*}, attributes: {vendor: acme, kind: fpga, model: f1}}";
    let by_node = config(&tree, &format!("settings: {{custom: [{declaration}]}}"));
    let example = concat!("--config=", env!("CARGO_MANIFEST_DIR"), "/../examples/custom-fpga.yaml");
    for flag in [&by_node, example] {
        let file = round_trip(tree.root(), &[flag]);
        assert!(!file.contains("S4EVNX0R912345") && !file.contains("simulated bitstream"));
        assert_eq!(Replayed::of(file).found().column("kind")[2..], ["fpga", "fpga"]);
    }
}

#[test]
fn a_file_that_could_not_be_read_is_not_replayed_as_empty() {
    let (_dir, tree) = simulate("inf2x12");
    let mut file: Value = serde_json::from_str(&capture(tree.root(), &[])).unwrap();
    for (links, island) in [
        (json!({"type": "file", "errno": 13}), json!("neuronlink")),
        (json!({"type": "file"}), Value::Null),
    ] {
        let files = file["files"].as_object_mut().unwrap();
        let lists = files.iter_mut().filter(|(path, _)| path.ends_with("connected_devices"));
        lists.for_each(|(_, entry)| *entry = links.clone());
        assert_eq!(Replayed::of(file.to_string()).found().column("island")[0], island);
    }
}

#[test]
fn a_read_that_hangs_hangs_again_and_a_file_that_discovery_skips_is_not_opened() {
    let (_dir, tree) = simulate("mixed");
    let in_gpu = |name| format!("/{}/{name}", pci::dir(0x23));
    tree.hang(in_gpu("reset_method")).unwrap();
    round_trip(tree.root(), &[]);

    tree.hang(in_gpu("vbios_version")).unwrap();
    let file = capture(tree.root(), &["--discovery-timeout=3"]);
    assert_eq!(entry(&file, &in_gpu("vbios_version")), json!({"type": "file", "hangs": true}));
    let found = Replayed::of(file).found();
    assert_eq!(found.column("vendor"), ["nvidia", "intel"]);
    assert_eq!(found.0["problems"][0]["family"], "amd");
}

#[test]
fn failed_and_hung_ioctls_come_back() {
    let (_dir, tree) = simulate("intel-arc");
    tree.answer_ioctl("dev/dri/renderD129", "errno 125").unwrap();
    tree.answer_ioctl("dev/dri/renderD130", "denied").unwrap();
    let file = round_trip(tree.root(), &[]);
    assert_eq!(Replayed::of(file).found().unhealthy(), [1]);

    tree.answer_ioctl("dev/dri/renderD129", "hang ").unwrap();
    let found = Replayed::of(capture(tree.root(), &["--discovery-timeout=2"])).found();
    assert_eq!((found.names(), &found.0["problems"][0]["family"]), (vec![], &json!("intel-gpu")));
}

/// The fixture is never written again: it stands for the captures that users have already sent.
#[test]
fn a_capture_of_format_version_1_still_replays() {
    let found = Replayed::of(include_str!("mixed-v1.json")).found();
    // Discovery did not read the driver's parameters then.
    found.assert_problem("cannot tell from /proc/driver/nvidia/params");
    assert_eq!(found.0["problems"].as_array().unwrap().len(), 1);
    assert_eq!(found.column("vendor"), ["amd", "nvidia", "intel"]);
    assert_eq!(found.unhealthy(), [0; 0]);
    found.assert_attributes(0, json!({"model": "rx7900xtx", "memoryGiB": 24}));
    found.assert_attributes(1, json!({"model": "l4", "memoryGiB": 24}));
    found.assert_attributes(2, json!({"kind": "igpu"}));
}
