//! What a record of the agent's ledger means for `verify`.

use polydra_ledger::{Grant, Record};
use polydra_model::DEVICE_VARIABLE_PREFIX;

use super::holding::Holding;

/// The claim that `--claim` names.
#[derive(Clone)]
pub struct ClaimName {
    pub namespace: String,
    /// The name of the ResourceClaim, or what the pod calls it.
    pub name: String,
}

pub fn holdings(record: &Record) -> impl Iterator<Item = Holding> {
    let holder = match record.name.as_str() {
        "" => format!("the ledger's record {}", record.uid),
        name => format!("{}/{name}", record.namespace),
    };
    record
        .held()
        .map(move |device| Holding { holder: holder.clone(), device: Some(device.clone()) })
}

/// Whether the record is of that claim of this very container. Many pods may call their claims by
/// the same name, but only this container's claim has set a variable here for each of its devices.
pub fn is_of_this_container(record: &Record, ClaimName { namespace, name }: &ClaimName) -> bool {
    let is_given = |grant: &Grant| {
        let device = grant.device.to_uppercase().replace('-', "_");
        std::env::var_os(format!("{DEVICE_VARIABLE_PREFIX}{device}")).is_some()
    };
    record.namespace == *namespace
        && (record.name == *name || record.pod_claim_name.as_ref() == Some(name))
        && record.holding().all(is_given)
}

/// Whether the record leaves no share of the device for a pod that arrives later.
pub fn has_all_of(record: &Record, device: &str) -> bool {
    let mut amount = 0_u64;
    record.holding().filter(|grant| grant.device == device).any(|grant| {
        grant.share.as_ref().is_none_or(|share| {
            amount = amount.saturating_add(share.amount);
            amount >= share.total
        })
    })
}
