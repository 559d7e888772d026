//! Whether a claim may have its devices.

use std::collections::BTreeMap;

use polydra_model::physical_name;

use super::{Kind, LedgerError, Record, Result};

/// Devices that exist together never overlap. But a held one that has ceased to exist may overlap
/// any part of the same hardware, since its container keeps its device nodes.
pub fn check(
    wanted: &Record,
    records: &BTreeMap<String, Record>,
    exists: impl Fn(&str) -> bool,
) -> Result<()> {
    let has_already = |device: &str| records.get(&wanted.uid).is_some_and(|own| own.holds(device));
    for other in records.values().filter(|other| other.uid != wanted.uid) {
        for (device, held) in
            wanted.held().flat_map(|device| other.held().map(move |held| (device, held)))
        {
            // The kubelet repeats an ID for a pod's next container, and for the next pod.
            let is_repeat = ![wanted, other].iter().any(|own| Kind::of(&own.uid) == Kind::Claim);
            if device == held && !is_repeat {
                return Err(LedgerError::Held {
                    device: device.clone(),
                    holder: holder(other, wanted),
                });
            }
            if device != held
                && physical_name(device) == physical_name(held)
                && !exists(held)
                && !has_already(device)
            {
                return Err(LedgerError::Overlaps {
                    device: device.clone(),
                    former: held.clone(),
                    holder: holder(other, wanted),
                });
            }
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
