//! Tells the rest of the agent who holds what.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use polydra_api::node_status::Holder;

use super::{Ledger, Locked, Record};

/// The claims on each device, admin access included, in the order of their UIDs.
pub type Holders = BTreeMap<String, Vec<Holder>>;

/// Keeps the tasks that follow the holders out of the way of a pod's other claims.
const GATHER: Duration = Duration::from_millis(20);

impl Ledger {
    /// A change can be read at once, but wakes its readers only through this.
    pub async fn keep_announcing(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            self.noted.notified().await;
            tokio::time::sleep(GATHER).await;
            self.holders.send_modify(|_| ());
        }
    }

    pub(super) fn announce(&self, records: &BTreeMap<String, Record>) {
        let mut holders = Holders::new();
        for (device, holder) in records.values().flat_map(Record::holders) {
            holders.entry(device.clone()).or_default().push(holder);
        }
        crate::state::send_if_different(&self.holders, holders);
    }
}

impl Locked<'_> {
    /// Notes what is now on disk for one UID, at a cost that does not grow with the others.
    pub(super) fn note(&mut self, uid: &str, record: Option<Record>) {
        self.memory.released.retain(|released| released != uid);
        if record.is_none() {
            self.memory.note_release(uid);
        }
        let records = &mut self.memory.records;
        let before = match record {
            Some(record) => records.insert(uid.into(), record),
            None => records.remove(uid),
        };
        let [before, now] = [before.as_ref(), records.get(uid)]
            .map(|record| Vec::from_iter(record.into_iter().flat_map(Record::holders)));
        if before == now {
            return;
        }
        self.ledger.holders.send_if_modified(|holders| {
            for (device, _) in before {
                holders.entry(device.clone()).or_default().retain(|own| own.uid != uid);
            }
            for (device, holder) in now {
                let own = holders.entry(device.clone()).or_default();
                own.insert(own.partition_point(|other| other.uid <= holder.uid), holder);
            }
            holders.retain(|_, own| !own.is_empty());
            false
        });
        self.ledger.noted.notify_one();
    }
}
