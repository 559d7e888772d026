//! A ledger that is damaged, lost or too new.

use std::fs;

use polydra_sim::nvidia::{self, Gpu, Layout, VERSION};

use crate::harness::*;

#[test]
fn a_damaged_or_lost_ledger_is_rebuilt_from_the_kubelets_checkpoint_and_devices_stay_held() {
    let case = Case::new();
    let mut devices = only(AMD.first);
    devices["config"] = json!([env_config(&[], json!({"FROM": "claim"}))]);
    let claim = case.claim("pod", devices);
    case.apply(&pod("pod", &["pod"]));
    case.await_running("pod");
    let second = [case.allocated_claim("second", AMD, AMD.first)];
    let record = AMD.plugin_path(&format!("ledger/{}.json", claim.uid));
    let original = fs::read_to_string(&record).unwrap();
    case.finally(|| AMD.start_agent());

    // Nothing that a record is rebuilt from says whether its containers took the metadata file.
    let without_checksum = |text: &str| text.split_once(',').unwrap().1.to_owned();
    let whole = without_checksum(&original.replace(",\"withMetadata\":true", ""));
    let damage = || fs::write(&record, &original[..40]).unwrap();
    let lose = || fs::remove_dir_all(AMD.plugin_path("ledger")).unwrap();
    for harm in [&lose as &dyn Fn(), &damage] {
        AMD.stop_agent();
        AMD.sh("rm /var/run/cdi/*");
        harm();
        AMD.start_agent();
        assert_contains(&AMD.prepare(&second)[0].error, "is still held");
        await_contains(|| AMD.agent_log(), "rebuilt a ledger record");
        wait_for(
            "the whole record",
            || fs::read_to_string(&record).unwrap(),
            |rebuilt| without_checksum(rebuilt) == whole,
        );
    }
    let aside = fs::read_dir(AMD.plugin_path("ledger/damaged")).unwrap().next().unwrap().unwrap();
    assert_eq!(fs::read_to_string(aside.path()).unwrap(), original[..40]);
    case.restart_container("pod");
    assert_eq!(case.sh("pod", "echo $FROM"), "claim");
}

#[test]
fn a_record_with_one_changed_letter_is_rebuilt_and_reported_and_its_spec_stays() {
    let case = Case::new();
    let claim = case.run("pod", AMD.first);
    let record = AMD.plugin_path(&format!("ledger/{}.json", claim.uid));
    let spec = || AMD.sh(&format!("cat /var/run/cdi/*{}.json", claim.uid));
    let (sound_record, sound_spec) = (fs::read_to_string(&record).unwrap(), spec());
    case.finally(|| fs::remove_dir_all(AMD.plugin_path("ledger/damaged")).unwrap());

    fs::write(&record, sound_record.replace(AMD.first, AMD.second)).unwrap();
    AMD.await_problem("was damaged and has been rebuilt");
    wait_for(
        "the whole record",
        || fs::read_to_string(&record).unwrap(),
        |now| *now == sound_record,
    );
    assert_eq!(spec(), sound_spec);
    await_eq(|| AMD.device_status(AMD.first)["holders"][0]["uid"].clone(), claim.uid.as_str());
    assert_eq!(AMD.device_status(AMD.second)["holders"], json!([]));
}

#[test]
fn the_spec_of_a_record_that_cannot_be_completed_stays_only_while_it_is_true() {
    let case = Case::new();
    let claim = [case.allocated_claim("claim", NVIDIA, NVIDIA.first)];
    assert_eq!(NVIDIA.prepare(&claim)[0].error, "");
    let record = NVIDIA.plugin_path(&format!("ledger/{}.json", claim[0].uid));
    fs::write(&record, "").unwrap();
    let tree = case.hardware(NVIDIA);
    tree.remove("dev/nvidia7").unwrap();
    NVIDIA.await_published(7);
    wait_until("the rebuilt record", || fs::read_to_string(&record).unwrap().contains("rebuilt"));
    assert_contains(&NVIDIA.specs(), &claim[0].uid);

    nvidia::install(&tree, &[Gpu::h100(0x18, 3), Gpu::h100(0x2a, 2)], Layout::Host, VERSION)
        .unwrap();
    wait_for("the spec to be withdrawn", || NVIDIA.specs(), String::is_empty);
    assert_eq!(NVIDIA.held(), [claim[0].uid.clone()]);
    NVIDIA.unprepare(&claim);
}

#[test]
fn a_ledger_from_a_newer_version_is_left_alone_and_says_so() {
    let case = Case::new();
    let marker = AMD.plugin_path("ledger/format");
    let (current, path) = (fs::read(&marker).unwrap(), marker.clone());
    case.finally(move || {
        fs::write(path, current).unwrap();
        AMD.await_agent();
    });
    fs::write(&marker, r#"{"version":2}"#).unwrap();
    case.start("pod", AMD.first);
    case.await_event("pod", "from a newer Polydra");
    wait_until("the agent to be unready", || AMD.ask_agent("readyz").is_err());
    assert_eq!(
        (fs::read_to_string(&marker).unwrap().as_str(), AMD.held()),
        (r#"{"version":2}"#, vec![])
    );
}

#[test]
fn an_admin_can_release_a_claim_that_the_kubelet_does_not_know() {
    let case = Case::new();
    let forgotten = [case.allocated_claim("forgotten", AMD, AMD.first)];
    assert_eq!(AMD.prepare(&forgotten)[0].error, "");
    let agent = text(&AMD.await_agent()["metadata"]["name"]);
    let release = || {
        try_kubectl(
            &["-n=polydra", "exec", &agent, "--", "polydra-node", "release", &forgotten[0].uid],
            "",
        )
    };
    assert_contains(&release().unwrap(), "released");
    assert_contains(&release().unwrap_err(), "holds nothing");
}
