//! Damage that leaves a record valid JSON.

use super::*;

fn edit(node: &Node, from: &str, to: &str) {
    let path = node.path("plugin/ledger/a.json");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(from), "{text}");
    fs::write(path, text.replace(from, to)).unwrap();
}

/// Rewrites the record as release 0.1.0 does, with only the fields that it knows.
fn write_back_without_checksum(node: &Node) {
    let path = node.path("plugin/ledger/a.json");
    let record: Record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    fs::write(path, serde_json::to_vec(&record).unwrap()).unwrap();
}

#[test]
fn a_change_of_any_one_byte_is_rebuilt_or_changes_nothing() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    let ledger = node.ledger();
    let (sound, record) = (fs::read(ledger.storage.dir.record("a")).unwrap(), ledger.stored("a"));
    for index in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[index] ^= 2;
        fs::write(ledger.storage.dir.record("a"), &bytes).unwrap();
        let read = ledger.stored("a");
        assert!(read.is_none() || read == record, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn one_changed_letter_moves_no_holder_and_leaves_the_spec() {
    for (from, to, has_checksum) in [
        ("gpu-1", "gpu-2", true),
        ("gpu-1", "gpu-2", false),
        (r#""version":1"#, r#""version":3"#, true),
    ] {
        let node = Node::new();
        node.hold("a", "gpu-1").unwrap();
        let running = node.ledger();
        (0..3).for_each(|_| drop(running.lock().unwrap()));
        let spec = fs::read(running.storage.specs.path("a")).unwrap();
        if !has_checksum {
            write_back_without_checksum(&node);
        }
        edit(&node, from, to);

        assert!(running.lock().unwrap().records()["a"].is_rebuilt_claim(), "{to}");
        assert_eq!(Vec::from_iter(running.holders().borrow().keys()), ["gpu-1"]);
        assert_eq!(Vec::from_iter(running.damaged_files().keys()), ["a"]);
        assert_eq!(fs::read(running.storage.specs.path("a")).unwrap(), spec);
    }
}

#[test]
fn a_record_that_the_last_release_wrote_back_is_not_damaged() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    let before = node.ledger().lock().unwrap().records().clone();
    write_back_without_checksum(&node);
    assert_eq!(*node.ledger().lock().unwrap().records(), before);
    assert_eq!(node.ledger().damaged_files(), BTreeMap::new());
}
