//! What the ledger asks of one physical device.

use polydra_ledger::Record;
use polydra_model::{DesiredState, is_within};

/// The state in which the device serves these holders. The new `layout` is asked for only if none
/// of them has any part of the device.
pub fn desired_state<'a>(
    device: &str,
    records: impl Iterator<Item = &'a Record>,
    layout: Option<Vec<String>>,
) -> DesiredState {
    let mut desired = DesiredState { device: device.into(), ..DesiredState::default() };
    for record in records {
        for held in record.held().filter(|held| is_within(held, device)) {
            desired.held.entry(held.clone()).or_insert(record.uid.clone());
            desired.keeps_settings |= record.is_rebuilt_claim();
        }
        let grants = record.holding().filter(|grant| is_within(&grant.device, device));
        for grant in grants {
            desired.settings.extend(grant.device_wide.clone());
            desired.compute_shares = desired.compute_shares.or(grant.compute_shares());
        }
    }
    DesiredState { layout: layout.filter(|_| desired.held.is_empty()), ..desired }
}

#[cfg(test)]
mod tests {
    use polydra_ledger::Grant;

    use super::*;

    fn record(uid: &str, device: &str, admin_access: bool) -> Record {
        let device_wide = [("pace".into(), device.into())].into();
        let grant = Grant { device: device.into(), admin_access, device_wide, ..Grant::default() };
        Record::new(uid, "", "", vec![grant])
    }

    #[test]
    fn only_its_own_holders_count_and_any_of_them_holds_back_a_layout() {
        let records = [
            record("a", "gpu-1--half", false),
            record("b", "gpu-10", false),
            record("c", "gpu-1", true),
        ];
        let desired = desired_state("gpu-1", records.iter(), Some(Vec::new()));
        assert_eq!(desired.held, [("gpu-1--half".into(), "a".into())].into());
        assert_eq!((desired.settings["pace"].as_str(), desired.layout), ("gpu-1--half", None));
        let unheld = desired_state("gpu-1", records[1..].iter(), Some(Vec::new()));
        assert_eq!(unheld.layout, Some(Vec::new()));
    }

    #[test]
    fn settings_are_kept_for_a_rebuilt_claim_but_not_for_a_pod_with_replicas() {
        for (uid, device, expected) in
            [("a", "gpu-1", true), ("a", "gpu-2", false), ("pod-a", "gpu-1", false)]
        {
            let holder = Record { requests_unknown: true, ..record(uid, device, false) };
            let desired = desired_state("gpu-1", [&holder].into_iter(), None);
            assert_eq!(desired.keeps_settings, expected, "{uid} on {device}");
        }
    }
}
