//! Records what pods were seen to hold through device plugins.

use super::{Kind, Locked, Record, Result, failed, is_uid, put};
use polydra_model::durable;

impl Locked<'_> {
    /// Makes the records that are not of claims these, plus those that `keep` accepts. They are
    /// facts and not requests, so none is refused.
    pub fn observe(mut self, mut seen: Vec<Record>, keep: impl Fn(&str) -> bool) -> Result<()> {
        seen.retain(|record| is_uid(&record.uid));
        let ledger = self.ledger;
        let is_over = |uid: &&String| {
            Kind::of(uid) != Kind::Claim && !keep(uid) && !seen.iter().any(|own| own.uid == **uid)
        };
        let over: Vec<_> = self.records().keys().filter(is_over).cloned().collect();
        // What is held is written first, so that a crash between the two frees nothing.
        for record in seen {
            if self.records().get(&record.uid) != Some(&record) {
                put(ledger.synced_file(&record)?, &ledger.path(&record.uid))?;
                drop(std::fs::remove_file(ledger.tombstone(&record.uid)));
                ledger.sync_dir()?;
                self.note(&record.uid.clone(), Some(record));
            }
        }
        for uid in over {
            let path = ledger.path(&uid);
            match Kind::of(&uid) {
                Kind::Pod => durable::remove(&path).map_err(failed("remove", &path))?,
                Kind::Answer | Kind::Claim => self.remove(&uid)?,
            };
            self.note(&uid, None);
        }
        Ok(())
    }
}
