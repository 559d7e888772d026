//! The ledger against a model of it, and against damage.

use polydra_fuzz::{Rng, check, mutate, pick};
use polydra_model::{Share, Unit, checksum};

use super::*;

const QUARTERS: u64 = 4;

fn any_grant(rng: &mut Rng) -> Grant {
    let (whole, amount) = (grant(pick::<&str>(rng, &["a", "b", "c"])), rng.u64(1..QUARTERS));
    let unit = *pick(rng, &[Unit::Memory, Unit::Shares]);
    match rng.u8(..6) {
        0 => Grant { admin_access: true, ..whole },
        1 | 2 => whole,
        _ => Grant {
            share: Some(Share::new(unit, amount, QUARTERS)),
            share_id: Some(format!("id-{}", rng.u32(..))),
            ..whole
        },
    }
}

fn quarters(grant: &Grant) -> u64 {
    if grant.admin_access { 0 } else { grant.share.as_ref().map_or(QUARTERS, |share| share.amount) }
}

fn commit(ledger: &Ledger, uid: &str, grant: &Grant) -> Result<()> {
    let spec = NamedSpec(cdi_name::of_grant(uid, grant));
    let staged = ledger.stage(Record::new(uid, "team", "claim", vec![grant.clone()]))?;
    ledger.lock()?.commit(staged, Some(&spec), &|_| Some(Default::default()))
}

/// Two agents take turns, restart, and lose records.
#[test]
fn a_claim_gets_a_device_exactly_when_it_has_room() {
    check(4, |rng| {
        let node = Node::new();
        let (mut agents, mut model) = ([node.ledger(), node.ledger()], BTreeMap::new());
        for step in 0..30 {
            let (agent, held) = (rng.usize(..2), rng.choice(Vec::from_iter(model.keys().cloned())));
            let held: Option<String> = held;
            match (rng.u8(..10), held) {
                (0, _) => agents[agent] = node.ledger(),
                (1, Some(uid)) => drop(fs::remove_file(agents[agent].storage.dir.record(&uid))),
                (2, Some(uid)) => {
                    fs::write(agents[agent].storage.dir.record(&uid), mutate::noise(rng, 99))
                        .unwrap()
                }
                (3 | 4, Some(uid)) => {
                    assert!(agents[agent].lock().unwrap().release(&uid).unwrap());
                    model.remove(&uid);
                }
                _ => {
                    let (uid, wanted) = (format!("claim-{step}"), any_grant(rng));
                    let beside =
                        model.values().filter(|held: &&Grant| held.device == wanted.device);
                    let has_room =
                        beside.map(quarters).sum::<u64>() + quarters(&wanted) <= QUARTERS;
                    let outcome = commit(&agents[agent], &uid, &wanted);
                    assert_eq!(outcome.is_ok(), has_room, "{wanted:?} in {model:?}: {outcome:?}");
                    model.extend(has_room.then_some((uid, wanted)));
                }
            }
        }
        assert!(agents[0].lock().unwrap().records().keys().eq(model.keys()));
    });
}

#[test]
fn a_damaged_file_costs_no_other_claim_and_its_own_only_if_it_has_lost_its_checksum() {
    check(30, |rng| {
        let node = Node::new();
        let granted = any_grant(rng);
        commit(&node.ledger(), "damaged", &granted).unwrap();
        node.hold("other", "z").unwrap();
        node.kubelet_knows("other", "z");
        let (ledger, before) = (node.ledger(), node.ledger().lock().unwrap().records().clone());
        let others = [
            ledger.storage.specs.path("damaged"),
            node.path("dra_manager_state"),
            ledger.storage.dir.path.join("format"),
        ];
        let path = if rng.bool() {
            ledger.storage.dir.record("damaged")
        } else {
            pick(rng, &others).clone()
        };
        let mut bytes = fs::read(&path).unwrap();
        if rng.bool() {
            bytes = mutate::bytes(rng, &bytes);
        } else {
            let mut value = serde_json::from_slice(&bytes).unwrap();
            mutate::json(rng, &mut value);
            bytes = value.to_string().into();
        }
        fs::write(&path, &bytes).unwrap();

        let records = match ledger.lock() {
            Err(LedgerError::Newer { .. }) => return assert_eq!(fs::read(&path).unwrap(), bytes),
            locked => locked.unwrap().records().clone(),
        };
        assert_eq!(records["other"], before["other"]);
        let is_a_record = serde_json::from_slice::<Record>(&bytes).is_ok();
        if !is_a_record || checksum::check(&bytes) != Ok(false) {
            let names = |record: &Record| {
                Vec::from_iter(
                    record.grants.iter().map(|grant| cdi_name::of_grant("damaged", grant)),
                )
            };
            assert_eq!(names(&records["damaged"]), names(&before["damaged"]));
        }
    });
}

#[test]
fn a_cdi_name_says_all_that_its_grant_holds() {
    check(3000, |rng| {
        let mut grant = Grant { request: String::new(), ..any_grant(rng) };
        if grant.share.is_some() && rng.bool() {
            (grant.share, grant.share_id) =
                (Some(Share::of_replica(rng.u32(..), rng.u32(..))), None);
        }
        let name = cdi_name::qualified(&cdi_name::of_grant("uid-1", &grant));
        assert_eq!(cdi_name::to_grant(&name), Some(grant));
        let damaged = mutate::bytes(rng, name.as_bytes());
        if let Some(read) = cdi_name::to_grant(&String::from_utf8_lossy(&damaged)) {
            assert_eq!(cdi_name::to_grant(&cdi_name::of_grant("uid-1", &read)), Some(read));
        }
    });
}
