//! A device that is in use, or may be, is left alone.

use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;

use crate::*;

const KUBELET: &str = "var/lib/kubelet";

fn record(host: &Host, name: &str, grants: Value) {
    let record = json!({
        "version": 1, "uid": name, "namespace": "team", "name": name, "podClaimName": "verify",
        "grants": grants,
    });
    let path = format!("{KUBELET}/plugins/polydra.dev/ledger/{name}.json");
    host.tree.write(path, record.to_string()).unwrap();
}

fn grant(device: &str) -> Value {
    json!({"device": device, "request": "gpu", "adminAccess": false, "config": {}})
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

#[test]
fn the_ledger_keeps_a_held_device_and_admin_access_keeps_none() {
    let host = host!("h100x8");
    record(&host, "train", json!([grant(FIRST)]));
    record(&host, "watch", json!([with(grant(SECOND), "adminAccess", true.into())]));
    let verified = host.verify(&[FIRST, SECOND]);
    verified.assert_success();
    verified.assert_untouched(FIRST, "team/train holds it");
    verified.assert(SECOND, "kernel", "passed", "");
    host.verify(&[FIRST]).assert_refusal("nothing is verified");
}

#[test]
fn a_held_part_keeps_what_it_may_overlap() {
    let host = host!("a100-mig");
    let (small, mixed, whole) =
        ("nvidia-0000-07-00-0", "nvidia-0000-47-00-0", "nvidia-0000-87-00-0");
    let parts =
        [format!("{small}--1g-10gb-at0"), format!("{mixed}--3g-40gb-2-0"), format!("{whole}--r1")];
    record(&host, "parts", parts.iter().map(|part| grant(part)).collect());
    let verified = host.verify(&[]);
    verified.assert_untouched(&format!("{small}--1g-10gb-9-0"), "team/parts");
    verified.assert_untouched(&parts[1], "team/parts");
    verified.assert_untouched(whole, "team/parts");
    assert_eq!(verified.count("kernel", "passed"), 2);
}

#[test]
fn what_cannot_be_read_is_not_free() {
    for (file, content) in [
        ("plugins/polydra.dev/ledger/a.json", r#"{"version": 1, "uid": "a", "gra"#),
        (
            "plugins/polydra.dev/ledger/a.json",
            r#"{"version": 2, "uid": "a", "namespace": "", "name": "", "grants": []}"#,
        ),
        (
            "plugins/polydra.dev/ledger/a.json",
            r#"{"checksum":"0","version":1,"uid":"a","namespace":"","name":"","grants":[]}"#,
        ),
        ("dra_manager_state", r#"{"Data": "{"}"#),
        ("device-plugins/kubelet_internal_checkpoint", "{}"),
    ] {
        let host = host!("h100x8");
        host.tree.write(format!("{KUBELET}/{file}"), content).unwrap();
        host.verify(&[FIRST]).assert_untouched(FIRST, file);
    }
    let host = host!("h100x8");
    host.tree.symlink("proc/1/ns/pid", "pid:[4026532999]").unwrap();
    host.verify(&[FIRST]).assert_untouched(FIRST, "does not list all of the host's processes");
    host.tree.write("proc/800/comm", "kubelet\n").unwrap();
    host.verify(&[FIRST]).assert_refusal("give --kubelet-dir");
}

#[test]
fn the_kubelets_checkpoints_keep_what_any_plugin_or_driver_gave_out() {
    let host = host!("h100x8");
    let assign = |id: &str| {
        let entry =
            json!({"PodUID": "u1", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": [id]}});
        let other =
            json!({"PodUID": "u2", "ResourceName": "acme.com/nic", "DeviceIDs": {"0": ["x"]}});
        let file = json!({"Data": {"PodDeviceEntries": [entry, other]}}).to_string();
        host.tree
            .write(format!("{KUBELET}/device-plugins/kubelet_internal_checkpoint"), file)
            .unwrap();
        host.verify(&[FIRST, SECOND])
    };
    let verified = assign(&format!("{}::3", polydra_sim::nvidia::Gpu::h100(0x18, 2).uuid()));
    verified.assert_untouched(FIRST, "pod u1, through nvidia.com/gpu, holds it");
    verified.assert(SECOND, "kernel", "passed", "");
    assign("unheard-of").assert_untouched(SECOND, "may hold it");
    host.tree.remove(KUBELET).unwrap();

    let prepare = |driver: &str, device: &str| {
        let state = json!({driver: {"Devices": [{"DeviceName": device, "CDIDeviceIDs": null}]}});
        let claim = json!({"Namespace": "team", "ClaimName": "old", "DriverState": state});
        let file = json!({"Data": json!({"ClaimInfoStateList": [claim]}).to_string()});
        host.tree.write(format!("{KUBELET}/dra_manager_state"), file.to_string()).unwrap();
        host.verify(&[FIRST, SECOND])
    };
    let verified = prepare("polydra.dev", FIRST);
    verified.assert_untouched(FIRST, "team/old holds it");
    verified.assert(SECOND, "kernel", "passed", "");
    prepare("gpu.nvidia.com", "gpu-5").assert_untouched(SECOND, "gpu.nvidia.com, may hold it");
}

#[test]
fn an_open_node_keeps_its_device_unless_a_daemon_only_watches() {
    let host = host!("h100x8");
    // With no driver behind it, the node opens only as a path.
    let mut options = std::fs::File::options();
    let _open =
        options.read(true).custom_flags(libc::O_PATH).open(host.tree.path("dev/nvidia2")).unwrap();
    host.tree.symlink("proc/77/fd", format!("/proc/{}/fd", std::process::id())).unwrap();
    host.tree.symlink("proc/77/exe", "/usr/bin/python3").unwrap();
    let verified = host.verify(&[FIRST, SECOND]);
    verified.assert_untouched(FIRST, "process 77 (python3) has /dev/nvidia2 open");
    verified.assert(SECOND, "kernel", "passed", "");

    for daemon in ["nvidia-persistenced", "polydra-node (deleted)"] {
        host.tree.symlink("proc/77/exe", format!("/usr/bin/{daemon}")).unwrap();
        host.verify(&[FIRST]).assert(FIRST, "kernel", "passed", "");
    }

    // Another run of the command counts, and this run's own discovery does not.
    host.tree.symlink("proc/77/exe", "/usr/bin/polydra").unwrap();
    host.tree.symlink("proc/self", "50").unwrap();
    host.tree.write("proc/77/status", "Name:\tpolydra\nPPid:\t51\n").unwrap();
    host.verify(&[FIRST]).assert_untouched(FIRST, "process 77 (polydra)");
    host.tree.write("proc/77/status", "Name:\tpolydra\nPPid:\t50\n").unwrap();
    host.verify(&[FIRST]).assert(FIRST, "kernel", "passed", "");
}

#[test]
fn a_pod_that_arrives_ends_the_container() {
    let host = host!("h100x8");
    let (child, container) = host.start_hanging();
    record(&host, "late", json!([grant(FIRST)]));
    let verified = Verified::from(child.wait_with_output().unwrap());
    verified.assert(FIRST, "runtime", "notTried", "team/late holds it");
    assert!(!container.process.exists());
}

#[test]
fn a_claim_has_only_its_own_whole_devices_verified() {
    let host = host!("h100x8");
    let third = "nvidia-0000-3a-00-0";
    let half = with(grant(third), "share", json!({"unit": "shares", "amount": 1, "total": 2}));
    record(&host, "own", json!([grant(FIRST), half]));
    record(&host, "namesake", json!([grant(SECOND)]));
    let mut command = host.command(&["--claim=team/verify"]);
    Verified::by(&mut command).assert_refusal("has no such claim");

    for device in ["NVIDIA_0000_18_00_0", "NVIDIA_0000_3A_00_0"] {
        command.env(format!("POLYDRA_DEVICE_{device}"), "id");
    }
    let verified = Verified::by(&mut command);
    verified.assert(FIRST, "kernel", "passed", "");
    verified.assert_untouched(SECOND, "team/namesake holds it");
    verified.assert_untouched(third, "the claim does not hold all of it");
    assert_eq!(verified.count("container", "passed"), 1);
}
