use serde_json::json;
use tempfile::TempDir;

mod checksums;
mod memory;
mod properties;
mod releases;
mod sharing;

use super::*;
use crate::engine::cdi::name;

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
        let checkpoint = Checkpoint::new(polydra_model::Host::new(self.0.path()), Path::new("/"));
        Ledger::new(self.path("plugin"), SpecDir::new(self.path("cdi")), checkpoint)
    }

    fn grant(&self, uid: &str, grant: Grant) -> Result<()> {
        let ledger = self.ledger();
        let spec = Spec::naming(name::of_grant(uid, &grant));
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
        assert!(matches!(self.hold("rival", device), Err(LedgerError::Held { .. })));
    }

    fn kubelet_knows(&self, uid: &str, device: &str) {
        let ids = [name::of_family(uid, "f"), name::of_grant(uid, &grant(device))]
            .map(|name| name::qualified(&name));
        let state = json!({"polydra.dev": {"Devices": [{"CDIDeviceIDs": ids}]}, "other": {"Devices": null}});
        let data = json!({"ClaimInfoStateList": [{"ClaimUID": uid, "ClaimName": "claim", "Namespace": "team", "DriverState": state}]});
        fs::write(
            self.path("dra_manager_state"),
            json!({"Data": data.to_string(), "Checksum": 1}).to_string(),
        )
        .unwrap();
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
        assert!(matches!(node.hold("new", device), Err(LedgerError::Overlaps { .. })), "{device}");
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
fn a_damaged_record_is_set_aside_and_rebuilt_from_either_witness() {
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
    assert!(node.ledger().lock().unwrap().records()["a"].rebuilt);
}

#[test]
fn a_wiped_ledger_is_rebuilt() {
    let node = Node::new();
    node.hold("a", "one").unwrap();
    node.hold("b", "two").unwrap();
    node.kubelet_knows("b", "two");
    fs::remove_file(node.ledger().specs.path("b")).unwrap();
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
    let other = Ledger { specs: SpecDir::new(node.path("other-cdi")), ..node.ledger() };
    assert!(other.lock().unwrap().release("a").unwrap());
    node.hold("b", "gpu").unwrap();
    node.ledger().lock().unwrap().sweep_specs();
    assert_eq!(node.ledger().specs.uids(), ["b"]);
}

#[test]
fn a_tombstone_goes_when_it_is_old_and_no_witness_is_left() {
    let node = Node::new();
    let uids = ["forgotten", "known", "littered", "stuck"];
    for uid in uids {
        node.hold(uid, "gpu").unwrap();
        node.release(uid);
    }
    let ledger = node.ledger();
    let litter = ledger.specs.path("littered").with_extension("gpu.metadata");
    fs::write(&litter, "").unwrap();
    fs::create_dir(ledger.specs.path("stuck")).unwrap();
    node.kubelet_knows("known", "gpu");
    let left_after = |seconds| {
        let then = std::time::SystemTime::now() + Duration::from_secs(seconds);
        let locked = ledger.lock().unwrap();
        locked.sweep_specs();
        locked.sweep_old_files(then);
        Vec::from_iter(uids.into_iter().filter(|uid| ledger.tombstone(uid).exists()))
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
    assert!(!ledger.lock().unwrap().set_spec(&record, Some(&Spec::naming("late".into()))).unwrap());
    node.hold("b", "gpu").unwrap();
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
    let stored = r#"{"version":1,"uid":"a","namespace":"team","name":"claim","alsoHeld":["old"],"rebuilt":true,"unknown":0,
        "grants":[{"device":"gpu","request":"r","adminAccess":true,"config":{"env":{"A":"b"}}}]}"#;
    fs::write(node.path("plugin/ledger/a.json"), stored).unwrap();

    let mut grant = Grant { admin_access: true, ..grant("gpu") };
    grant.config.env.insert("A".into(), "b".into());
    let expected = Record {
        also_held: vec!["old".into()],
        rebuilt: true,
        ..Record::new("a", "team", "claim", vec![grant])
    };
    assert_eq!(node.ledger().lock().unwrap().records()["a"], expected);
}

#[test]
fn a_plugin_may_repeat_a_device_but_it_and_a_claim_exclude_each_other() {
    let node = Node::new();
    let answer = Record::of_answer(&["b".into(), "a".into()]).uid;
    assert_eq!(answer, "plugin-1eb7c54d52831bbfe8942af0", "the kubelet stores this name");
    node.hold(&answer, "a").unwrap();
    node.hold("plugin-other", "a").unwrap();
    node.assert_held("a");
    node.hold("claim", "c").unwrap();
    assert!(matches!(node.hold("plugin-late", "c"), Err(LedgerError::Held { .. })));

    let pod = Record::of_pod("u", "team", "old", &["d".to_owned()].into());
    node.ledger().lock().unwrap().observe(vec![pod], |_| false).unwrap();
    assert_eq!(
        node.ledger().lock().unwrap().records().keys().collect::<Vec<_>>(),
        ["claim", "pod-u"]
    );
    let refusal = node.hold("rival", "d").unwrap_err().to_string();
    assert!(refusal.contains("held by pod old (UID u)"), "{refusal}");
    node.hold("rival", "a").unwrap();
}
