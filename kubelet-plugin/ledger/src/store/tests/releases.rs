//! The ledgers that releases have stored.

use std::path::Path;

use polydra_compatibility::{assert_whole, entries, of_each_release, record};

use super::*;

/// Stores fixtures of the kinds of record that an agent with no kubelet never writes.
fn record_other_kinds() {
    let node = Node::new();
    let response = Record::of_allocate_response(&["gpu-1".into()]).uid;
    node.hold(&response, "gpu-1").unwrap();
    let pod = Record::of_pod("uid-1", "team", "old", &["gpu-2".to_owned()].into());
    node.ledger().lock().unwrap().observe(vec![pod], |_| true).unwrap();
    let share = Some(polydra_model::Share::of_replica(2, 4));
    node.grant("replica", Grant { share, ..grant("gpu-3") }).unwrap();
    node.hold("moved", "gpu-4").unwrap();
    node.hold("moved", "gpu-5").unwrap();
    node.hold("rebuilt", "gpu-6").unwrap();
    fs::remove_file(node.ledger().storage.dir.record("rebuilt")).unwrap();
    drop(node.ledger().lock().unwrap());
    for path in entries(&node.ledger().storage.dir.path).iter().filter(|path| path.is_file()) {
        record(Path::new("other-ledger").join(path.file_name().unwrap()), fs::read(path).unwrap());
    }
}

#[test]
fn each_opens_whole_and_holds_its_devices() {
    if polydra_compatibility::is_recording() {
        record_other_kinds();
    }
    for stored in ["plugin/ledger", "other-ledger"].into_iter().flat_map(of_each_release) {
        let (node, files) = (Node::new(), entries(&stored));
        let ledger = node.ledger();
        fs::create_dir(&ledger.storage.dir.path).unwrap();
        for path in &files {
            fs::copy(path, ledger.storage.dir.path.join(path.file_name().unwrap())).unwrap();
        }
        let records = ledger.lock().unwrap().records().clone();
        assert_eq!(records.len(), files.len() - 1, "all but the marker of {}", stored.display());
        for (uid, record) in &records {
            assert_whole(&stored.join(format!("{uid}.json")), &json!(record));
            record.held().for_each(|device| node.assert_held(device));
        }
    }
}
