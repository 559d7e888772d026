//! Whether a claim may have its devices.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::{Share, physical_name};

use super::{Kind, LedgerError, Record, Result};

/// The slots that a device of the present partitioning takes. `None` for any other.
pub type SlotsOf<'a> = &'a dyn Fn(&str) -> Option<BTreeSet<String>>;

pub fn check(wanted: &Record, records: &BTreeMap<String, Record>, slots_of: SlotsOf) -> Result<()> {
    let earlier = records.get(&wanted.uid);
    let others = || records.values().filter(|other| other.uid != wanted.uid);
    for device in wanted.held() {
        // What it has already it keeps, so that its pod can start again.
        let is_new = !earlier.is_some_and(|own| own.holds(device));
        for other in others() {
            check_same(device, wanted, other)?;
            if is_new {
                check_overlap(device, wanted, other, slots_of)?;
            }
        }
        let has_these = earlier.is_some_and(|own| own.shares(device) == wanted.shares(device));
        let all = others().chain([wanted]).filter_map(|own| own.shares(device)).flatten();
        if !has_these && Share::exceed_a_device(all) {
            return Err(LedgerError::Full { device: device.clone() });
        }
    }
    others().try_for_each(|other| check_settings(wanted, other))
}

fn check_same(device: &str, wanted: &Record, other: &Record) -> Result<()> {
    // The kubelet repeats an ID for a pod's next container, and for the next pod.
    let is_repeat = ![wanted, other].iter().any(|own| Kind::of(&own.uid) == Kind::Claim);
    let is_shared = [wanted, other].iter().all(|own| own.shares(device).is_some());
    if other.holds(device) && !is_repeat && !is_shared {
        return Err(LedgerError::Held { device: device.into(), holder: holder(other, wanted) });
    }
    Ok(())
}

/// A held device that has ceased to exist may overlap any part of the same hardware, since its
/// container keeps its device nodes.
fn check_overlap(device: &str, wanted: &Record, other: &Record, slots_of: SlotsOf) -> Result<()> {
    let whole = physical_name(device);
    for held in other.held().filter(|held| *held != device && physical_name(held) == whole) {
        let (device, held, holder) = (device.to_owned(), held.clone(), holder(other, wanted));
        let Some(theirs) = slots_of(&held) else {
            return Err(LedgerError::Overlaps { device, former: held, holder });
        };
        let ours = slots_of(&device).unwrap_or_default();
        let is_on_demand = !ours.is_empty() || !theirs.is_empty();
        if !ours.is_disjoint(&theirs) || (is_on_demand && (device == whole || held == whole)) {
            return Err(LedgerError::Covers { device, held, holder });
        }
    }
    Ok(())
}

/// A setting of the physical device reaches every holder, so all must have asked for the same. A
/// rebuilt record does not know what it asked for.
fn check_settings(wanted: &Record, other: &Record) -> Result<()> {
    for own in wanted.holding().filter(|_| !other.rebuilt) {
        let mut beside = other
            .holding()
            .filter(|theirs| physical_name(&theirs.device) == physical_name(&own.device));
        if beside.any(|theirs| theirs.device_wide != own.device_wide) {
            return Err(LedgerError::Settings {
                device: own.device.clone(),
                holder: holder(other, wanted),
            });
        }
    }
    Ok(())
}

/// The message reaches the pod's events, so another tenant's names stay out of it.
fn holder(holder: &Record, reader: &Record) -> String {
    let what = match Kind::of(&holder.uid) {
        Kind::Claim => "claim",
        Kind::Pod => "pod",
        Kind::Answer => return "a pod of the device plugin".into(),
    };
    let uid = Kind::pod_of(&holder.uid).unwrap_or(&holder.uid);
    if holder.namespace == reader.namespace && !reader.namespace.is_empty() {
        format!("{what} {} (UID {uid})", holder.name)
    } else {
        format!("{what} UID {uid}")
    }
}
