//! Tells the rest of the agent who holds what.

use std::collections::BTreeMap;
use std::time::Duration;

use polydra_api::node_status::Holder;
use tokio::sync::{Notify, watch};

use crate::record::Record;

/// The holders of each device, by its name, in the order of their UIDs. Admin access is included.
pub type Holders = BTreeMap<String, Vec<Holder>>;

/// Subscribers are woken this much later, so that their work does not delay the prepares of a pod's
/// other claims.
const WAKE_DELAY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Publisher {
    pub holders: watch::Sender<Holders>,
    pub has_claims: watch::Sender<bool>,
    changed: Notify,
}

impl Publisher {
    pub async fn keep_waking_subscribers(&self) -> ! {
        loop {
            self.changed.notified().await;
            tokio::time::sleep(WAKE_DELAY).await;
            self.holders.send_modify(|_| ());
        }
    }

    /// Publishes all records, and wakes the subscribers at once if the holders have changed.
    pub fn replace(&self, records: &BTreeMap<String, Record>) {
        self.update_has_claims(records);
        let mut holders = Holders::new();
        for (device, holder) in records.values().flat_map(Record::holders) {
            holders.entry(device.clone()).or_default().push(holder);
        }
        self.holders.send_if_modified(|current| std::mem::replace(current, holders) != *current);
    }

    /// Publishes the change of one holder from its `earlier` record to what `records` has for it.
    /// The change can be read at once, and wakes the subscribers later.
    pub fn update(&self, uid: &str, earlier: Option<&Record>, records: &BTreeMap<String, Record>) {
        self.update_has_claims(records);
        let [before, after] = [earlier, records.get(uid)]
            .map(|record| Vec::from_iter(record.into_iter().flat_map(Record::holders)));
        if before == after {
            return;
        }
        self.holders.send_if_modified(|holders| {
            for (device, _) in before {
                holders.entry(device.clone()).or_default().retain(|holder| holder.uid != uid);
            }
            for (device, holder) in after {
                let of_device = holders.entry(device.clone()).or_default();
                let position = of_device.partition_point(|other| other.uid <= holder.uid);
                of_device.insert(position, holder);
            }
            holders.retain(|_, of_device| !of_device.is_empty());
            false
        });
        self.changed.notify_one();
    }

    fn update_has_claims(&self, records: &BTreeMap<String, Record>) {
        let has_claims = records.values().any(Record::is_claim);
        self.has_claims.send_if_modified(|old| std::mem::replace(old, has_claims) != has_claims);
    }
}
