//! Reads the whole ledger, and rebuilds what is damaged or lost from two sources: our CDI specs,
//! which last until a reboot, and the kubelet's checkpoint, which outlasts one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

use polydra_model::checksum;

use super::directory::{Damage, Directory, ReadError, parse_record, read_file};
use crate::cdi_name;
use crate::error::{Result, failed};
use crate::holder::is_uid;
use crate::record::{Grant, Record};
use crate::sources::{PreparedClaims, SpecStore};

/// The ledger's directory, with the two sources from which it can be rebuilt.
pub struct Storage {
    pub dir: Directory,
    pub specs: Box<dyn SpecStore>,
    kubelet: Box<dyn PreparedClaims>,
    is_kubelet_failing: AtomicBool,
}

pub struct Loaded {
    pub records: BTreeMap<String, Record>,
    /// No record had to be rebuilt.
    pub is_intact: bool,
}

impl Storage {
    pub fn new(
        dir: Directory,
        specs: Box<dyn SpecStore>,
        kubelet: Box<dyn PreparedClaims>,
    ) -> Self {
        Self { dir, specs, kubelet, is_kubelet_failing: AtomicBool::new(false) }
    }

    /// The claims that the kubelet has prepared.
    ///
    /// The checkpoint's format is private to the kubelet and may change, so the ledger has to work
    /// without it. A failure is logged when it begins, and leaves the specs as the only source.
    pub fn prepared_claims(&self) -> BTreeMap<String, Record> {
        let claims = self.kubelet.claims();
        let was_failing = self.is_kubelet_failing.swap(claims.is_err(), Ordering::Relaxed);
        claims.unwrap_or_else(|error| {
            if !was_failing {
                tracing::warn!(%error, "a lost ledger record could be rebuilt only from its spec");
            }
            BTreeMap::new()
        })
    }

    /// What the holder's spec says it holds. A failure is logged, and leaves the other source.
    fn grants_in_spec(&self, uid: &str) -> Vec<Grant> {
        self.specs.grants(uid).unwrap_or_else(|error| {
            tracing::warn!(uid, %error, "cannot read the CDI spec to check the ledger's record");
            Vec::new()
        })
    }

    pub fn remove_spec(&self, uid: &str) -> Result<bool> {
        self.specs.remove(uid).map_err(failed("remove", &self.specs.path(uid)))
    }

    pub fn read_record(&self, uid: &str) -> Result<Record, ReadError> {
        let bytes = read_file(&self.dir.record(uid))?;
        let record = parse_record(&bytes, uid)?;
        // Release 0.1.0 writes no checksum, so damage to its records can show only by comparison:
        // it never writes a spec with more devices than the record holds.
        if record.is_claim() && checksum::check(&bytes) != Ok(true) {
            let is_lacking = |grant: &Grant| !grant.admin_access && !record.holds(&grant.device);
            if let Some(grant) = self.grants_in_spec(uid).into_iter().find(is_lacking) {
                return Err(Damage::LacksDevice(grant.device).into());
            }
        }
        Ok(record)
    }

    /// Reads every record, and rebuilds those that are damaged or lost. The kubelet's checkpoint
    /// does not count for the holders that this process has just `released`.
    pub fn load(&self, released: &VecDeque<String>) -> Result<Loaded> {
        let has_marker = match read_file(&self.dir.marker()) {
            Ok(_) => true,
            Err(ReadError::Damaged(_)) => false,
            Err(ReadError::Fatal(error)) => return Err(error),
        };
        let (mut records, mut damaged) = (BTreeMap::new(), BTreeMap::new());
        for uid in self.dir.uids()? {
            match self.read_record(&uid) {
                Ok(record) => drop(records.insert(uid, record)),
                Err(ReadError::Damaged(damage)) => drop(damaged.insert(uid, damage)),
                Err(ReadError::Fatal(error)) => return Err(error),
            }
        }

        let prepared = self.prepared_claims();
        let still_prepared = prepared.keys().filter(|uid| !released.contains(uid));
        let lost = still_prepared.cloned().chain(self.specs.uids()).filter(|uid| {
            is_uid(uid) && !records.contains_key(uid) && !self.dir.tombstone(uid).exists()
        });
        let missing: BTreeSet<_> = lost.chain(damaged.keys().cloned()).collect();
        let is_intact = missing.is_empty();
        for uid in missing {
            let (record, damage) = (self.rebuild(&uid, prepared.get(&uid)), damaged.get(&uid));
            let cause = damage.map_or_else(|| "it was missing".into(), Damage::to_string);
            let held = Vec::from_iter(record.held());
            tracing::error!(uid, cause, ?held, "rebuilt a ledger record");
            // On a full disk the record still counts, and the next load rebuilds it again.
            if let Err(error) = self.store_rebuilt(&record, damage.is_some()) {
                tracing::error!(uid, %error, "cannot store the rebuilt record");
            }
            records.insert(uid, record);
        }
        if !has_marker {
            self.dir.initialize()?;
        }
        Ok(Loaded { records, is_intact })
    }

    /// Makes a record with every grant that either source knows.
    fn rebuild(&self, uid: &str, from_kubelet: Option<&Record>) -> Record {
        let mut record =
            from_kubelet.cloned().unwrap_or_else(|| Record::new(uid, "", "", Vec::new()));
        record.requests_unknown = record.is_claim();
        record.with_metadata = self.specs.has_metadata(uid);
        record.grants.extend(self.grants_in_spec(uid));
        record.grants.sort_by_cached_key(|grant| cdi_name::of_grant(uid, grant));
        record.grants.dedup();
        record
    }

    fn store_rebuilt(&self, record: &Record, was_damaged: bool) -> Result<()> {
        if was_damaged {
            self.dir.set_aside(&record.uid)?;
        }
        if record.grants.is_empty() {
            self.remove_spec(&record.uid)?;
            return self.dir.remove(&record.uid).map(drop);
        }
        self.dir.write(record)?;
        self.dir.sync()
    }
}
