mod cache;
mod checksums;
mod fakes;
mod properties;
mod releases;
mod sharing;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use self::fakes::{CheckpointFile, NamedSpec, SpecFiles};
use super::*;
use crate::error::{LedgerError, Result};
use crate::{Conflict, Grant, Record, cdi_name};

/// A node's directories. Each `ledger()` is a separate instance of the agent.
struct Node(TempDir);

fn grant(device: &str) -> Grant {
    Grant { device: device.into(), request: "r".into(), ..Grant::default() }
}

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::tempdir().unwrap());
        fs::create_dir(node.path("plugin")).unwrap();
        node
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn ledger(&self) -> Ledger {
        self.ledger_with_specs_in("cdi")
    }

    fn ledger_with_specs_in(&self, cdi_dir: &str) -> Ledger {
        let checkpoint = CheckpointFile(self.path("dra_manager_state"));
        Ledger::new(self.path("plugin"), SpecFiles(self.path(cdi_dir)), checkpoint)
    }

    fn grant(&self, uid: &str, grant: Grant) -> Result<()> {
        let ledger = self.ledger();
        let spec = NamedSpec(cdi_name::of_grant(uid, &grant));
        let staged = ledger.stage(Record::new(uid, "team", "claim", vec![grant]))?;
        ledger.lock()?.commit(staged, Some(&spec), &|device| match device.split_once("--slots-") {
            Some((_, slots)) => Some(slots.chars().map(String::from).collect()),
            None => (!device.ends_with("former")).then(Default::default),
        })
    }

    fn hold(&self, uid: &str, device: &str) -> Result<()> {
        self.grant(uid, grant(device))
    }

    fn release(&self, uid: &str) -> bool {
        self.ledger().lock().unwrap().release(uid).unwrap()
    }

    #[track_caller]
    fn assert_held(&self, device: &str) {
        assert!(matches!(
            self.hold("newcomer", device),
            Err(LedgerError::Conflict(Conflict::Held { .. }))
        ));
    }

    fn kubelet_knows(&self, uid: &str, device: &str) {
        let claims = json!({uid: cdi_name::of_grant(uid, &grant(device))});
        fs::write(self.path("dra_manager_state"), claims.to_string()).unwrap();
    }
}

#[test]
fn a_device_has_one_holder_until_it_is_released() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    node.hold("a", "gpu").unwrap();
    node.assert_held("gpu");
    assert_eq!(
        [node.release("a"), node.release("a"), node.release("../format")],
        [true, false, false]
    );
    node.hold("b", "gpu").unwrap();
}

#[test]
fn a_held_part_of_an_earlier_partitioning_keeps_new_claims_off_its_hardware() {
    let node = Node::new();
    node.hold("sibling", "gpu--1").unwrap();
    node.hold("stale", "gpu--former").unwrap();
    for device in ["gpu", "gpu--2"] {
        assert!(
            matches!(
                node.hold("new", device),
                Err(LedgerError::Conflict(Conflict::Overlaps { .. }))
            ),
            "{device}"
        );
    }
    node.hold("sibling", "gpu--1").unwrap();
    node.hold("elsewhere", "gpu2--2").unwrap();
    node.release("stale");
    node.hold("new", "gpu--2").unwrap();
}

#[test]
fn admin_access_neither_holds_nor_waits() {
    let node = Node::new();
    let admin = || Grant { admin_access: true, ..grant("gpu") };
    node.grant("monitor", admin()).unwrap();
    node.hold("a", "gpu").unwrap();
    node.grant("second-monitor", admin()).unwrap();
    node.release("monitor");
    node.assert_held("gpu");
}

#[test]
fn of_many_instances_racing_for_a_device_one_wins() {
    let node = &Node::new();
    for round in 0..20 {
        let winners = std::thread::scope(|scope| {
            let racers: Vec<_> = (0..8)
                .map(|racer| {
                    scope.spawn(move || {
                        node.hold(&format!("{round}-{racer}"), &format!("gpu{round}"))
                    })
                })
                .collect();
            racers.into_iter().filter_map(|racer| racer.join().unwrap().ok()).count()
        });
        assert_eq!(winners, 1);
    }
}

#[test]
fn a_claim_allocated_anew_keeps_its_old_device_too() {
    let node = Node::new();
    node.hold("a", "old").unwrap();
    node.hold("a", "new").unwrap();
    node.hold("a", "new").unwrap();
    node.assert_held("old");
    node.assert_held("new");
}

#[test]
fn a_damaged_record_is_set_aside_and_rebuilt_from_either_source() {
    for damage in ["", "\0\0\0", "{\"version\":1,\"uid\":\"a\"", "{\"version\":1}", "[]"] {
        for spec_survives in [true, false] {
            let node = Node::new();
            node.hold("a", "gpu").unwrap();
            fs::write(node.path("plugin/ledger/a.json"), damage).unwrap();
            if !spec_survives {
                fs::remove_dir_all(node.path("cdi")).unwrap();
                node.kubelet_knows("a", "gpu");
            }
            node.assert_held("gpu");
            let aside: Vec<_> = fs::read_dir(node.path("plugin/ledger/damaged")).unwrap().collect();
            assert_eq!(aside.len(), 1);
            assert_eq!(fs::read_to_string(aside[0].as_ref().unwrap().path()).unwrap(), damage);
            assert!(node.release("a"));
            node.hold("b", "gpu").unwrap();
        }
    }
}

#[test]
fn a_record_past_the_size_limit_is_damage() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    File::create(node.path("plugin/ledger/a.json")).unwrap().set_len(1 << 40).unwrap();
    node.assert_held("gpu");
    assert!(node.ledger().lock().unwrap().records()["a"].is_rebuilt_claim());
}

#[test]
fn a_wiped_ledger_is_rebuilt() {
    let node = Node::new();
    node.hold("a", "one").unwrap();
    node.hold("b", "two").unwrap();
    node.kubelet_knows("b", "two");
    fs::remove_file(node.ledger().storage.specs.path("b")).unwrap();
    fs::remove_dir_all(node.path("plugin/ledger")).unwrap();
    node.assert_held("one");
    node.assert_held("two");
}

#[test]
fn one_lost_record_is_rebuilt_even_while_its_spec_is_withdrawn() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    node.kubelet_knows("a", "gpu");
    fs::remove_dir_all(node.path("cdi")).unwrap();
    fs::remove_file(node.path("plugin/ledger/a.json")).unwrap();
    node.assert_held("gpu");
}

#[test]
fn a_release_by_an_instance_with_another_cdi_directory_counts() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    let other = node.ledger_with_specs_in("other-cdi");
    assert!(other.lock().unwrap().release("a").unwrap());
    node.hold("b", "gpu").unwrap();
    node.ledger().lock().unwrap().sweep_specs();
    assert_eq!(node.ledger().storage.specs.uids(), ["b"]);
}

#[test]
fn a_tombstone_goes_when_it_is_old_and_no_source_knows_its_holder() {
    let node = Node::new();
    let uids = ["forgotten", "known", "littered", "stuck"];
    for uid in uids {
        node.hold(uid, "gpu").unwrap();
        node.release(uid);
    }
    let ledger = node.ledger();
    let litter = ledger.storage.specs.path("littered").with_extension("metadata");
    fs::write(&litter, "").unwrap();
    fs::create_dir(ledger.storage.specs.path("stuck")).unwrap();
    node.kubelet_knows("known", "gpu");
    let left_after = |seconds| {
        let then = std::time::SystemTime::now() + Duration::from_secs(seconds);
        let locked = ledger.lock().unwrap();
        locked.sweep_specs();
        locked.sweep_old_files(then);
        Vec::from_iter(uids.into_iter().filter(|uid| ledger.storage.dir.tombstone(uid).exists()))
    };
    assert_eq!(left_after(500), uids);
    assert!(!litter.exists());
    assert_eq!(left_after(700), ["known", "stuck"]);
}

#[test]
fn a_released_claim_stays_released() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    node.kubelet_knows("a", "gpu");
    let ledger = node.ledger();
    let record = ledger.lock().unwrap().records()["a"].clone();
    node.release("a");
    assert!(!ledger.lock().unwrap().set_spec(&record, Some(&NamedSpec("late".into()))).unwrap());
    node.hold("b", "gpu").unwrap();
}

#[test]
fn a_claim_without_devices_counts_as_a_claim_and_a_pod_does_not() {
    let node = Node::new();
    let ledger = node.ledger();
    let pod = Record::of_pod("u", "team", "pod", &["other".to_owned()].into());
    ledger.lock().unwrap().observe(vec![pod], |_| false).unwrap();
    assert!(!*ledger.has_claims().borrow());

    node.hold("a", "gpu").unwrap();
    let granted = ledger.stored("a").unwrap();
    let emptied = Record { grants: Vec::new(), ..granted.clone() };
    assert!(ledger.lock().unwrap().amend(&granted, emptied).unwrap());
    assert!(*ledger.has_claims().borrow() && !ledger.holders().borrow().contains_key("gpu"));
    assert!(ledger.lock().unwrap().release("a").unwrap());
    assert!(!*ledger.has_claims().borrow());
}

#[test]
fn a_reader_without_the_lock_reports_damage_and_leaves_it() {
    let node = Node::new();
    let (dir, file) = (node.path("plugin/ledger"), node.path("plugin/ledger/a.json"));
    assert_eq!(read_records(&dir).unwrap(), []);
    node.hold("a", "gpu").unwrap();
    assert_eq!(read_records(&dir).unwrap(), [node.ledger().stored("a").unwrap()]);
    fs::write(&file, "damaged").unwrap();
    assert!(matches!(read_records(&dir), Err(LedgerError::Io { .. })));
    assert_eq!(fs::read_to_string(&file).unwrap(), "damaged");
    fs::write(&file, r#"{"version": 2}"#).unwrap();
    assert!(matches!(read_records(&dir), Err(LedgerError::Newer { .. })));
}

#[test]
fn a_newer_ledger_is_left_alone() {
    for file in ["plugin/ledger/format", "plugin/ledger/z.json"] {
        let node = Node::new();
        node.hold("a", "gpu").unwrap();
        fs::write(node.path("plugin/ledger/a.json"), "damaged").unwrap();
        fs::write(node.path(file), r#"{"version": 2, "holders": []}"#).unwrap();
        assert!(node.hold("b", "other").unwrap_err().to_string().contains("from a newer Polydra"));
        assert_eq!(fs::read_to_string(node.path("plugin/ledger/a.json")).unwrap(), "damaged");
        assert!(fs::read_to_string(node.path(file)).unwrap().contains("holders"));
    }
}

/// Nodes have this text on disk. It must open whole in every later release.
#[test]
fn format_1_opens_whole() {
    let node = Node::new();
    fs::create_dir(node.path("plugin/ledger")).unwrap();
    fs::write(node.path("plugin/ledger/format"), r#"{"version":1}"#).unwrap();
    let stored = r#"{"version":1,"uid":"a","namespace":"team","name":"claim","alsoHeld":["old"],
        "rebuilt":true,"unknown":0,
        "grants":[{"device":"gpu","request":"r","adminAccess":true,"config":{"env":{"A":"b"}}}]}"#;
    fs::write(node.path("plugin/ledger/a.json"), stored).unwrap();

    let mut grant = Grant { admin_access: true, ..grant("gpu") };
    grant.config.env.insert("A".into(), "b".into());
    let expected = Record {
        held_without_grant: vec!["old".into()],
        requests_unknown: true,
        ..Record::new("a", "team", "claim", vec![grant])
    };
    assert_eq!(node.ledger().lock().unwrap().records()["a"], expected);
}

#[test]
fn a_plugin_may_repeat_a_device_but_it_and_a_claim_exclude_each_other() {
    let node = Node::new();
    let response = Record::of_allocate_response(&["b".into(), "a".into()]).uid;
    assert_eq!(response, "plugin-1eb7c54d52831bbfe8942af0", "the kubelet stores this name");
    node.hold(&response, "a").unwrap();
    node.hold("plugin-other", "a").unwrap();
    node.assert_held("a");
    node.hold("claim", "c").unwrap();
    assert!(matches!(
        node.hold("plugin-late", "c"),
        Err(LedgerError::Conflict(Conflict::Held { .. }))
    ));

    let pod = Record::of_pod("u", "team", "old", &["d".to_owned()].into());
    node.ledger().lock().unwrap().observe(vec![pod], |_| false).unwrap();
    assert_eq!(
        node.ledger().lock().unwrap().records().keys().collect::<Vec<_>>(),
        ["claim", "pod-u"]
    );
    let refusal = node.hold("newcomer", "d").unwrap_err().to_string();
    assert!(refusal.contains("held by pod old (UID u)"), "{refusal}");
    node.hold("newcomer", "a").unwrap();
}
