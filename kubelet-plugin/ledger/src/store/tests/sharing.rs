//! Shares of one device, and partitions of one piece of hardware.

use polydra_model::{Limit, Limits, Share, Unit};

use super::*;

fn share(amount: u64, total: u64) -> Grant {
    let share = Share::new(Unit::Shares, amount, total);
    Grant { share: Some(share), share_id: Some("5a1e-0".into()), ..grant("gpu") }
}

#[test]
fn shares_add_up_to_one_device_and_never_meet_an_exclusive_holder() {
    let node = Node::new();
    node.grant("half", share(2, 4)).unwrap();
    node.assert_held("gpu");
    node.grant("quarter", share(2, 8)).unwrap();
    assert!(matches!(
        node.grant("third", share(1, 3)),
        Err(LedgerError::Conflict(Conflict::Full { .. }))
    ));
    node.grant("last", share(1, 4)).unwrap();
    node.grant("last", share(1, 4)).unwrap();
    assert!(matches!(
        node.grant("last", share(2, 4)),
        Err(LedgerError::Conflict(Conflict::Full { .. }))
    ));
    assert!(["half", "quarter", "last"].iter().all(|uid| node.release(uid)));
    assert!(matches!(
        node.grant("greedy", share(5, 4)),
        Err(LedgerError::Conflict(Conflict::Full { .. }))
    ));
    node.hold("whole", "gpu").unwrap();
    assert!(matches!(
        node.grant("late", share(1, 4)),
        Err(LedgerError::Conflict(Conflict::Held { .. }))
    ));
}

#[test]
fn a_lost_record_comes_back_with_its_share() {
    let replica = Grant { share: Some(Share::of_replica(3, 4)), ..grant("gpu") };
    for lost in [share(1, 4), replica] {
        let node = Node::new();
        node.grant("lost", lost.clone()).unwrap();
        fs::remove_file(node.path("plugin/ledger/lost.json")).unwrap();
        assert!(matches!(
            node.grant("new", share(4, 4)),
            Err(LedgerError::Conflict(Conflict::Full { .. }))
        ));
        node.grant("new", share(3, 4)).unwrap();
        let rebuilt = node.ledger().lock().unwrap().records()["lost"].grants.clone();
        assert_eq!(rebuilt, [Grant { request: String::new(), ..lost }]);
    }
}

#[test]
fn parts_on_demand_keep_off_each_others_slots_and_their_whole_device() {
    let node = Node::new();
    let is_covered = |device| {
        matches!(node.hold("new", device), Err(LedgerError::Conflict(Conflict::Covers { .. })))
    };
    node.hold("a", "gpu--slots-01").unwrap();
    assert!(is_covered("gpu--slots-1") && is_covered("gpu"));
    node.hold("b", "gpu--slots-23").unwrap();
    node.hold("c", "other").unwrap();
    assert!(is_covered("other--slots-0"));
}

#[test]
fn holders_of_one_device_must_agree_on_its_settings() {
    let node = Node::new();
    let slow = || Grant { device_wide: [("pace".into(), "slow".into())].into(), ..share(1, 4) };
    node.grant("plain", share(1, 4)).unwrap();
    assert!(matches!(
        node.grant("slow", slow()),
        Err(LedgerError::Conflict(Conflict::Settings { .. }))
    ));
    node.release("plain");
    node.grant("slow", slow()).unwrap();
    node.grant("also-slow", slow()).unwrap();
    assert!(matches!(
        node.grant("plain", share(1, 4)),
        Err(LedgerError::Conflict(Conflict::Settings { .. }))
    ));
}

#[test]
fn a_share_is_stored_and_named_as_it_always_will_be() {
    let grant = Grant { device_wide: [("pace".into(), "slow".into())].into(), ..share(1, 4) };
    let stored = concat!(
        r#"{"device":"gpu","request":"r","adminAccess":false,"config":{},"#,
        r#""share":{"unit":"shares","amount":1,"total":4},"shareId":"5a1e-0","#,
        r#""deviceWide":{"pace":"slow"}}"#,
    );
    assert_eq!(serde_json::to_string(&grant).unwrap(), stored);
    assert_eq!(cdi_name::of_grant("uid", &grant), "claim_uid_gpu_shares_1_4_5a1e-0");
}

#[test]
fn a_share_of_an_earlier_allocation_holds_no_more_than_it_did() {
    let node = Node::new();
    let replica = |index| Grant { share: Some(Share::of_replica(index, 3)), ..grant("gpu") };
    node.grant("beside", replica(0)).unwrap();
    node.grant("moved", replica(1)).unwrap();
    for _ in 0..2 {
        node.hold("moved", "other").unwrap();
    }
    node.grant("beside", replica(0)).unwrap();
    node.grant("late", replica(2)).unwrap();
    assert!(matches!(
        node.grant("extra", replica(1)),
        Err(LedgerError::Conflict(Conflict::Full { .. }))
    ));

    let ledger = node.ledger();
    drop(ledger.lock().unwrap());
    let shares =
        Vec::from_iter(ledger.holders().borrow()["gpu"].iter().map(|holder| holder.share.clone()));
    assert_eq!(shares, [0, 2, 1].map(|index| replica(index).share));
}

#[test]
fn compute_units_go_to_one_holder_and_all_holders_agree_on_their_division() {
    let limits = Limits { compute: Limit::Advisory, ..Limits::default() };
    let replica = |index, total, limits| Grant {
        share: Some(Share { limits, ..Share::of_replica(index, total) }),
        ..grant("gpu")
    };
    let node = Node::new();
    node.grant("first", replica(0, 4, limits)).unwrap();
    let same_units = node.grant("new", replica(0, 4, limits));
    assert!(matches!(same_units, Err(LedgerError::Conflict(Conflict::Held { .. }))));
    for other_division in [replica(1, 8, limits), replica(1, 4, Limits::default())] {
        let refused = node.grant("new", other_division);
        assert!(matches!(refused, Err(LedgerError::Conflict(Conflict::Settings { .. }))));
    }
    node.grant("new", replica(1, 4, limits)).unwrap();
}
