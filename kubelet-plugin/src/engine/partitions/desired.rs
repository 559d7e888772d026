//! What the ledger asks of one physical device.

use polydra_ledger::Record;
use polydra_model::{DesiredState, is_within};

/// The state in which the device serves these holders. It has no new layout.
pub fn desired_state<'a>(device: &str, records: impl Iterator<Item = &'a Record>) -> DesiredState {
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
    desired
}

/// Which kernel driver a device's holders need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WantedDriver {
    Own,
    /// A container may have the device in either form, so it must stay as it is.
    Unknown,
    Vfio,
}

pub fn wanted_driver<'a>(device: &str, records: impl Iterator<Item = &'a Record>) -> WantedDriver {
    let of_holder = |record: &Record| match record.holding().find(|grant| grant.device == device) {
        Some(grant) if grant.config.passthrough => WantedDriver::Vfio,
        Some(_) if !record.is_rebuilt_claim() => WantedDriver::Own,
        _ if record.is_claim() && record.holds(device) => WantedDriver::Unknown,
        _ => WantedDriver::Own,
    };
    records.map(of_holder).max().unwrap_or(WantedDriver::Own)
}

/// Adds the new layout, unless some part of the device is held that the layout cannot pass over.
pub fn with_layout(
    desired: DesiredState,
    layout: Vec<String>,
    passes_over: impl Fn(&str) -> bool,
) -> DesiredState {
    let is_free = desired.held.keys().all(|name| passes_over(name));
    DesiredState { layout: is_free.then_some(layout), ..desired }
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
        let desired = desired_state("gpu-1", records.iter());
        assert_eq!(desired.held, [("gpu-1--half".into(), "a".into())].into());
        assert_eq!(desired.settings["pace"], "gpu-1--half");
        let unheld = desired_state("gpu-1", records[1..].iter());
        for (state, passed_over, expected) in
            [(&desired, "", false), (&desired, "gpu-1--half", true), (&unheld, "", true)]
        {
            let state = with_layout(state.clone(), Vec::new(), |name| name == passed_over);
            assert_eq!(state.layout.is_some(), expected);
        }
    }

    #[test]
    fn a_device_stays_on_its_driver_while_a_holder_may_have_it_in_either_form() {
        let plain = record("a", "gpu-1", false);
        let mut passed = plain.clone();
        passed.grants[0].config.passthrough = true;
        let rebuilt = Record { requests_unknown: true, ..plain.clone() };
        let moved = record("a", "gpu-2", false).with_former_devices(["gpu-1".into()], &passed);
        for (holder, expected) in [
            (passed, WantedDriver::Vfio),
            (rebuilt, WantedDriver::Unknown),
            (moved, WantedDriver::Unknown),
            (plain, WantedDriver::Own),
            (record("a", "gpu-1", true), WantedDriver::Own),
        ] {
            assert_eq!(wanted_driver("gpu-1", [&holder].into_iter()), expected, "{holder:?}");
        }
    }

    #[test]
    fn settings_are_kept_for_a_rebuilt_claim_but_not_for_a_pod_with_replicas() {
        for (uid, device, expected) in
            [("a", "gpu-1", true), ("a", "gpu-2", false), ("pod-a", "gpu-1", false)]
        {
            let holder = Record { requests_unknown: true, ..record(uid, device, false) };
            let desired = desired_state("gpu-1", [&holder].into_iter());
            assert_eq!(desired.keeps_settings, expected, "{uid} on {device}");
        }
    }
}
