//! One long-lived instance, which caches the records, beside others that change them.

use std::io::Write;

use super::*;

fn seen(ledger: &Ledger) -> (BTreeMap<String, Record>, Holders) {
    let records = ledger.lock().unwrap().records().clone();
    (records, ledger.holders().borrow().clone())
}

#[test]
fn what_an_instance_remembers_is_what_a_new_one_reads() {
    let node = Node::new();
    let (long_lived, dir) = (node.ledger(), node.path("plugin/ledger"));
    let watch = |uid: &str| drop(node.grant(uid, Grant { admin_access: true, ..grant("gpu") }));
    let changes: [&dyn Fn(); 12] = [
        &|| node.hold("b", "gpu").unwrap(),
        &|| ["c", "a"].into_iter().for_each(watch),
        &|| node.hold("b", "other").unwrap(),
        &|| assert!(node.release("c")),
        &|| assert!(long_lived.lock().unwrap().release("a").unwrap()),
        &|| node.hold("c", "third").unwrap(),
        &|| fs::write(dir.join("c.json"), "damaged").unwrap(),
        &|| {
            node.hold("d", "fourth").unwrap();
            fs::remove_file(dir.join("d.json")).unwrap();
        },
        &|| fs::remove_dir_all(&dir).unwrap(),
        &|| {
            fs::rename(node.path("plugin"), node.path("moved")).unwrap();
            fs::create_dir(node.path("plugin")).unwrap();
            node.hold("e", "fifth").unwrap();
        },
        &|| {
            // These are more events than the kernel queues.
            let file = File::create(dir.join(".tmpflood")).unwrap();
            for _ in 0..10_000 {
                (&file).write_all(b"x").unwrap();
                file.set_permissions(file.metadata().unwrap().permissions()).unwrap();
            }
            node.hold("f", "sixth").unwrap();
        },
        &|| assert!(node.release("f")),
    ];
    for (step, change) in changes.iter().enumerate() {
        // The cache is valid only after a load that had nothing to rebuild.
        (0..3).for_each(|_| drop(seen(&long_lived)));
        assert!(long_lived.lock().unwrap().read_changes().is_some(), "step {step} would read all");
        change();
        assert_eq!(seen(&long_lived), seen(&node.ledger()), "step {step}");
    }
    assert_eq!(Vec::from_iter(seen(&long_lived).0.keys()), ["b", "c", "d", "e"]);
}

#[test]
fn a_newer_format_stops_an_instance_that_remembers_the_older() {
    for file in ["format", "z.json"] {
        let node = Node::new();
        let long_lived = node.ledger();
        (0..3).for_each(|_| drop(seen(&long_lived)));
        fs::write(node.path("plugin/ledger").join(file), r#"{"version": 2}"#).unwrap();
        (0..2).for_each(|_| assert!(matches!(long_lived.lock(), Err(LedgerError::Newer { .. }))));
    }
}

#[test]
fn a_release_that_can_leave_no_tombstone_fails_until_it_can() {
    let node = Node::new();
    node.hold("a", "gpu").unwrap();
    node.kubelet_knows("a", "gpu");
    let released = node.path("plugin/ledger/released");
    fs::remove_dir(&released).unwrap();
    fs::write(&released, "no room for a directory").unwrap();
    assert!(node.ledger().lock().unwrap().release("a").is_err());
    fs::remove_file(released).unwrap();
    assert!(node.release("a"));
    node.hold("b", "gpu").unwrap();
}

#[test]
fn a_ledger_lost_before_the_kubelet_has_stored_a_release_does_not_undo_it() {
    let node = Node::new();
    let (long_lived, lose) =
        (node.ledger(), || fs::remove_dir_all(node.path("plugin/ledger")).unwrap());
    node.hold("a", "gpu").unwrap();
    node.kubelet_knows("a", "gpu");
    assert!(long_lived.lock().unwrap().release("a").unwrap());
    lose();
    assert_eq!(seen(&long_lived).0, BTreeMap::new());

    // Once the claim is prepared again, the kubelet's checkpoint counts again.
    node.hold("a", "gpu").unwrap();
    seen(&long_lived);
    lose();
    fs::remove_dir_all(node.path("cdi")).unwrap();
    assert_eq!(Vec::from_iter(seen(&long_lived).0.keys()), ["a"]);
}

#[test]
fn a_claim_allocated_anew_does_not_have_its_new_device_or_setting_already() {
    let record = |grant| Record::new("a", "team", "claim", vec![grant]);
    let set = record(Grant { device_wide: [("x".into(), "y".into())].into(), ..grant("gpu") });
    let (held, other) = (record(grant("gpu")), record(grant("other")));
    assert!(held.covers(&held) && !held.covers(&other) && !held.covers(&set));
    let rebuilt = Record { requests_unknown: true, ..held };
    assert!(rebuilt.covers(&set) && !rebuilt.covers(&other));
}
