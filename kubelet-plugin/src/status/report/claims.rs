//! Keeps the facts of each prepared device in its claim's `status.devices`. Prepare only queues
//! this, and the repair of specs queues it again, so a write that is dropped or fails is made later.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use polydra_api::classes::record::{Facts, Software};
use polydra_model::Device;
use polydra_slices::ApiError;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::claim_write::{Described, write};
use crate::state::claim_statuses::{Request, Trigger};
use crate::state::dra_api::DraApi;
use crate::state::node::NodeFacts;
use crate::state::sources::Sources;
use polydra_ledger::Record;

const DEADLINE: Duration = Duration::from_secs(10);
/// Lets the API server answer the prepares of a pod's other claims first.
const GATHER: Duration = Duration::from_millis(20);
const RETRY_IF_FORBIDDEN: Duration = Duration::from_secs(300);

/// The last write to a claim that needs no repeating yet.
struct Told {
    described: Described,
    forbidden_at: Option<Instant>,
}

impl Told {
    fn covers(&self, described: &Described, now: Instant) -> bool {
        self.described == *described
            && self.forbidden_at.is_none_or(|then| now.duration_since(then) < RETRY_IF_FORBIDDEN)
    }
}

pub async fn write_claim_statuses(
    mut queue: mpsc::Receiver<Request>,
    dra: DraApi,
    sources: Sources,
) -> Result<()> {
    let mut told = BTreeMap::<String, Told>::new();
    loop {
        let was_idle = queue.is_empty();
        let Some(Request { record, trigger }) = queue.recv().await else { return Ok(()) };
        let is_new = trigger == Trigger::Prepared;
        if is_new && was_idle {
            sleep(GATHER).await;
        }
        let (uid, node) = (&record.uid, sources.node.borrow().clone());
        let described = describe(&record, &sources, &node);
        let is_told = told.get(uid).is_some_and(|old| old.covers(&described, Instant::now()));
        if described.is_empty() || (!is_new && is_told) {
            continue;
        }
        let holders = sources.holders.borrow().clone();
        told.retain(|old, _| old != uid && holders.values().flatten().any(|h| h.uid == *old));
        let Ok(api) = dra.borrow().clone().map(|dra| dra.api) else { continue };
        let write = timeout(DEADLINE, write(&api, &record, &node.owner.name, &described));
        let forbidden_at =
            match write.await.unwrap_or_else(|late| Err(ApiError::Unreachable(late.to_string()))) {
                Ok(()) => None,
                // Without the controller, the chart does not grant this. An upgrade may.
                Err(error @ ApiError::Refused { code: code @ (403 | 404), .. }) => {
                    tracing::debug!(uid, %error, "left the claim's device status alone");
                    (code == 403).then(Instant::now)
                }
                // The same write would be refused again.
                Err(error @ ApiError::Refused { code: 400 | 422, .. }) => {
                    tracing::warn!(uid, %error, "the claim's device status was refused");
                    None
                }
                Err(error) => {
                    tracing::warn!(uid, %error, "cannot write the claim's device status");
                    continue;
                }
            };
        told.insert(record.uid, Told { described, forbidden_at });
    }
}

/// Empty unless every device is known.
fn describe(record: &Record, sources: &Sources, node: &NodeFacts) -> Described {
    let inventory = sources.inventory.borrow();
    let described = record.grants.iter().map(|grant| {
        let device = inventory.find(&grant.device)?;
        // Without the means to share it, the cluster has given all of it.
        let shared = grant.share.is_some() || (device.shared && device.sharing.is_none());
        let facts = facts(&Device { shared, ..device.clone() }, node);
        Some(((grant.allocated_name(), grant.share_id.clone()), json!(facts)))
    });
    described.collect::<Option<_>>().unwrap_or_default()
}

fn facts(device: &Device, node: &NodeFacts) -> Facts {
    let attributes = device.attributes().into_iter();
    Facts {
        product: device.product.clone(),
        driver_version: device.driver_version.clone(),
        firmware_version: device.firmware.clone(),
        software: Software {
            os_image: node.os_image.clone(),
            kernel_version: node.kernel_version.clone(),
            container_runtime_version: node.runtime_version.clone(),
        },
        attributes: attributes.map(|(name, value)| (name.into(), json!(value))).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbidden_write_is_due_again_after_five_minutes() {
        let (described, then) = (Described::from([(("a".into(), None), json!(1))]), Instant::now());
        let covers = |forbidden_at, seconds| {
            let told = Told { described: described.clone(), forbidden_at };
            told.covers(&described, then + Duration::from_secs(seconds))
        };
        assert!(covers(Some(then), 299) && covers(None, 300));
        assert!(!covers(Some(then), 300));
    }
}
