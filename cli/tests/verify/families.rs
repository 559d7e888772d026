//! Hosts on which nothing is wrong.

use polydra_sim::nvidia;

use crate::*;

#[test]
fn each_gpu_is_alone_in_its_container_and_runs_the_kernel() {
    let host = host!("h100x8");
    let verified = host.verify(&[]);
    verified.assert_success();
    for check in ["container", "nodes", "isolation", "runtime", "kernel"] {
        assert_eq!(verified.count(check, "passed"), 8, "{check}: {:#}", verified.report);
    }
    verified.assert(SECOND, "runtime", "passed", &nvidia::Gpu::h100(0x2a, 3).uuid());
    verified.assert(SECOND, "isolation", "passed", "(7 tried)");
    verified.assert(SECOND, "driver", "notTried", "no driver answers behind /dev/nvidia3");
    assert!(verified.errors.contains(&format!("[2/8] {SECOND}\n")), "{}", verified.errors);
    assert_eq!(host.temporary_files(), 0);
}

#[test]
fn each_mig_instance_is_seen_alone_and_nothing_is_changed() {
    let host = host!("a100-mig");
    let verified = host.verify(&[]);
    verified.assert_success();
    assert_eq!(verified.count("kernel", "passed"), 11, "{:#}", verified.report);
    let instance = "nvidia-0000-47-00-0--2g-20gb-3-0";
    verified.assert(instance, "runtime", "passed", "MIG-00000047-0003");
    verified.assert(instance, "isolation", "passed", "(10 tried)");
    assert_eq!(nvidia::journal(&host.tree), [""; 0]);
}

#[test]
fn a_gpu_that_could_be_split_is_verified_whole() {
    let host = host!("h100x8");
    let rule =
        "apiVersion: polydra.dev/v1beta1\nkind: NodeConfig\npartitions: [{onDemand: true}]\n";
    host.tree.write("config.yaml", rule).unwrap();
    let verified =
        host.verify(&[FIRST, "--config", host.tree.path("config.yaml").to_str().unwrap()]);
    verified.assert_success();
    assert_eq!(verified.count("kernel", "passed"), 1);
    assert_eq!(nvidia::journal(&host.tree), [""; 0]);
}

#[test]
fn a_gpu_whose_id_is_no_uuid_is_known_by_its_address() {
    let host = host!("h100x8");
    let gpus = std::fs::read_to_string(host.tree.path(".polydra-sim/nvml-gpus")).unwrap();
    let uuid = nvidia::Gpu::h100(0x18, 2).uuid();
    let information = "proc/driver/nvidia/gpus/0000:18:00.0/information";
    let text = std::fs::read_to_string(host.tree.path(information)).unwrap();
    host.tree.write(".polydra-sim/nvml-gpus", gpus.replace(&uuid, "GPU-other")).unwrap();
    host.tree.write(information, text.replace(&uuid, "GPU-other")).unwrap();
    host.verify(&[FIRST]).assert(FIRST, "runtime", "passed", "on the GPU at 0000:18:00.0");
}

#[test]
fn a_jetson_runs_the_kernel_and_has_no_neighbour_to_try() {
    let verified = host!("jetson").verify(&[]);
    verified.assert("jetson-soc", "kernel", "passed", "");
    verified.assert("jetson-soc", "isolation", "notTried", "no other device");
}

#[test]
fn other_families_are_isolated_and_what_cannot_be_tried_is_not_passed() {
    let profiles = [
        ("mi300x-x8", 8),
        ("intel-max", 4),
        ("intel-arc", 5),
        ("gaudi3x8", 8),
        ("tpu-7x", 4),
        ("inf2x12", 12),
        ("edge", 2),
    ];
    for (profile, devices) in profiles {
        let verified = host!(profile).verify(&[]);
        verified.assert_success();
        let expected = [
            ("nodes", "passed"),
            ("isolation", "passed"),
            ("driver", "notTried"),
            ("runtime", "notTried"),
        ];
        for (check, result) in expected {
            assert_eq!(verified.count(check, result), devices, "{profile}: {:#}", verified.report);
        }
    }
}

#[test]
fn chips_that_their_runtime_takes_only_together_share_one_container() {
    let verified = host!("tpu-v4").verify(&[]);
    verified.assert_success();
    assert!(verified.errors.contains("[1/1] tpu-"), "{}", verified.errors);
    assert_eq!(verified.count("nodes", "passed"), 4);
    assert_eq!(verified.count("isolation", "notTried"), 4);
}

#[test]
fn the_table_gives_each_result_and_the_sum() {
    let host = host!("mixed");
    let table = String::from_utf8(host.command(&["-o=table"]).output().unwrap().stdout).unwrap();
    let table = table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    let table: Vec<_> = table.collect();
    for line in [
        "nvidia-0000-11-00-0 kernel passed all 4096 threads of a PTX kernel computed the right \
         value",
        "amd-0000-23-00-0 runtime not tried its runtime comes with the workload's image, and the \
         host has no libhsa-runtime64.so.1 to try instead",
        "11 passed, 0 failed, 8 not tried",
    ] {
        assert!(table.iter().any(|shown| shown == line), "{line} is not in {table:#?}");
    }
}

#[test]
fn an_unknown_device_or_an_empty_host_is_no_success() {
    let host = host!("mixed");
    host.verify(&["gpu-9"]).assert_refusal("this host has no device gpu-9");
    Tree::create(host.tree.root()).unwrap();
    host.verify(&[]).assert_refusal("no accelerator to verify");
}
