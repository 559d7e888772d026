//! What the ledger asks of one physical device.

use polydra_model::{DesiredState, is_within};

use polydra_ledger::{HolderKind, Record};

pub fn of<'a>(
    device: &str,
    records: impl Iterator<Item = &'a Record>,
    layout: Option<Vec<String>>,
) -> DesiredState {
    let mut order = DesiredState { device: device.into(), ..DesiredState::default() };
    for record in records {
        for held in record.held().filter(|held| is_within(held, device)) {
            order.held.entry(held.clone()).or_insert(record.uid.clone());
        }
        let own = record.holding().filter(|grant| is_within(&grant.device, device));
        let is_unknown =
            record.requests_unknown && HolderKind::of(&record.uid) == HolderKind::Claim;
        order.keeps_settings |= is_unknown && record.held().any(|held| is_within(held, device));
        order.settings.extend(own.flat_map(|grant| grant.device_wide.clone()));
    }
    DesiredState { layout: layout.filter(|_| order.held.is_empty()), ..order }
}

#[cfg(test)]
mod tests {
    use super::*;
    use polydra_ledger::Grant;

    #[test]
    fn only_its_own_holders_count_and_any_of_them_holds_back_a_layout() {
        let record = |uid, device: &str, admin_access| {
            let device_wide = [("pace".into(), device.into())].into();
            Record::new(
                uid,
                "",
                "",
                vec![Grant {
                    device: device.into(),
                    admin_access,
                    device_wide,
                    ..Grant::default()
                }],
            )
        };
        let records = [
            record("a", "gpu-1--half", false),
            record("b", "gpu-10", false),
            record("c", "gpu-1", true),
        ];
        let order = of("gpu-1", records.iter(), Some(Vec::new()));
        assert_eq!(order.held, [("gpu-1--half".into(), "a".into())].into());
        assert_eq!((order.settings["pace"].as_str(), order.layout), ("gpu-1--half", None));
        assert_eq!(of("gpu-1", records[1..].iter(), Some(Vec::new())).layout, Some(Vec::new()));
    }
}
