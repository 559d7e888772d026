//! Clears a device before a new holder gets it, where its family can.
//!
//! The holder's record is stored only afterwards. So a crash at any moment leaves either a cleared
//! device, or no holder, and needs no entry in the journal.
//!
//! Clearing can destroy a running pod's work. So a new holder keeps the device's grant lock from
//! its look at the ledger until its record is stored, and the next one then sees that record.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use polydra_families::Families;
use polydra_ledger::{Ledger, Record, lock_file};
use polydra_model::{ArrangeError, Device, Host, HostError, NOT_CLEARED, is_within, physical_name};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::error::{EngineError, Result};
use super::partitions::PartitionError;
use crate::state::sources::Sources;
use crate::state::tasks::blocking;

/// This includes the wait for a change of partitions that another holder has begun.
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Clearer {
    pub host: Host,
    pub families: Families,
    pub sources: Sources,
    pub ledger: Arc<Ledger>,
    pub locks_dir: PathBuf,
}

/// One of a holder's devices that its family can clear.
#[derive(Clone)]
struct Wanted {
    name: String,
    is_shared: bool,
}

/// What has been done for a new holder. Keep it until the holder's record is stored.
#[derive(Default)]
pub struct Cleared {
    skipped: Skipped,
    _grant_locks: GrantLocks,
}

/// The exclusive devices whose whole is not cleared because of a holder, each with whether its own
/// partition is.
type Skipped = Vec<(Wanted, bool)>;
/// The locks are by the names of the whole devices.
type GrantLocks = BTreeMap<String, Arc<File>>;

impl Clearer {
    /// Clears those of the record's devices that are not in use.
    pub async fn clear_for(&self, record: &Record) -> Result<Cleared> {
        let wanted = self.wanted(record);
        if wanted.is_empty() {
            return Ok(Cleared::default());
        }
        let (due, skipped) = self.find_due(&wanted).await?;
        if due.is_empty() {
            return Ok(Cleared { skipped, ..Cleared::default() });
        }
        let locks = self.take_grant_locks(&due).await?;
        // Another holder may have been stored or released while this one waited for the locks.
        let (due, skipped) = self.find_due(&wanted).await?;
        let mut work = Vec::new();
        for device in due {
            let lock = locks.get(physical_name(&device)).ok_or(EngineError::RecordChanged)?;
            work.push(self.clear(device, lock.clone()));
        }
        try_join_all(work).await?;
        Ok(Cleared { skipped, _grant_locks: locks })
    }

    /// Every holder takes its locks in the order of the names, so no two wait for each other.
    async fn take_grant_locks(&self, devices: &BTreeSet<String>) -> Result<GrantLocks> {
        let mut locks = GrantLocks::new();
        for whole in BTreeSet::from_iter(devices.iter().map(|name| physical_name(name))) {
            let (clearer, name) = (self.clone(), format!("{whole}.grant"));
            let lock = blocking(move || clearer.lock(&name)).await;
            let lock = lock.map_err(|cause| not_cleared(whole, &cause.to_string()))?;
            locks.insert(whole.into(), Arc::new(lock));
        }
        Ok(locks)
    }

    /// Returns the names to clear, and the devices to skip, as the ledger now stands.
    async fn find_due(&self, wanted: &[Wanted]) -> Result<(BTreeSet<String>, Skipped)> {
        let wanted = wanted.to_vec();
        let read = self.ledger.locked(|locked| {
            let (mut due, mut skipped) = (BTreeSet::new(), Vec::new());
            for device in wanted {
                let name = device.to_clear(locked.records().values()).map(str::to_owned);
                if !device.is_shared && name.as_deref() != Some(physical_name(&device.name)) {
                    skipped.push((device, name.is_some()));
                }
                due.extend(name);
            }
            Ok((due, skipped))
        });
        read.await
    }

    fn wanted(&self, record: &Record) -> Vec<Wanted> {
        let (inventory, config) = (self.sources.inventory.borrow(), self.sources.config.borrow());
        let wanted = |name: &String| {
            self.families.of_device(name)?.clearing().filter(|_| inventory.can_reach(name))?;
            let device = inventory.find(name);
            // VFIO resets a device whenever a virtual machine opens or closes it.
            let is_exempt = |device: &Device| {
                device.passthrough.is_away() || config.node.ignores(device, NOT_CLEARED)
            };
            if device.is_some_and(is_exempt) {
                return None;
            }
            let is_shared = device.is_some_and(|device| device.sharing.is_some());
            Some(Wanted { name: name.clone(), is_shared })
        };
        record.holding().filter_map(|grant| wanted(&grant.device)).collect()
    }

    /// A thread that outlasts the deadline keeps the lock, so nobody gets the device meanwhile.
    async fn clear(&self, device: String, grant_lock: Arc<File>) -> Result<(), PartitionError> {
        let (clearer, name) = (self.clone(), device.clone());
        let work = spawn_blocking(move || (clearer.run(&name), grant_lock).0);
        let cause = match timeout(DEADLINE, work).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            Ok(Ok(Err(cause))) => cause.to_string(),
            Ok(Err(panic)) => panic.to_string(),
            Err(_) => "the host does not answer; a kernel driver may be hung".into(),
        };
        Err(not_cleared(&device, &cause))
    }

    /// Takes the same lock as a change of partitions.
    fn run(&self, device: &str) -> Result<(), HostError> {
        let _lock = self.lock(physical_name(device))?;
        let clearing = self.families.of_device(device).and_then(|family| family.clearing());
        clearing.map_or(Ok(()), |clearing| clearing.clear(&self.host, device))
    }

    fn lock(&self, name: &str) -> Result<File, HostError> {
        let failed = |cause: &dyn ToString| HostError::new(cause.to_string());
        fs::create_dir_all(&self.locks_dir).map_err(|cause| failed(&cause))?;
        lock_file(&self.locks_dir.join(name), DEADLINE).map_err(|cause| failed(&cause))
    }
}

fn not_cleared(device: &str, cause: &str) -> PartitionError {
    let cause = format!("cannot clear what its last holder left ({NOT_CLEARED}): {cause}");
    PartitionError::SetUp { device: device.into(), cause: ArrangeError::Failed(cause) }
}

impl Wanted {
    /// The name to clear, or `None` if the device is in use. It is the whole device's if nothing
    /// holds any of that, since a partition on demand may not exist yet.
    fn to_clear<'a>(&self, records: impl Iterator<Item = &'a Record>) -> Option<&str> {
        let (name, whole) = (self.name.as_str(), physical_name(&self.name));
        // The kubelet gives an exclusive device to a new pod once the last has ended, and it does
        // not wait for that pod's record to go.
        let is_in_use =
            |record: &Record, held: &str| held != name || self.is_shared || record.is_claim();
        let held = records.flat_map(|record| record.held().map(move |held| (record, held)));
        let held = held.filter(|(record, held)| is_within(held, whole) && is_in_use(record, held));
        let held = Vec::from_iter(held.map(|(_, held)| held));
        if held.iter().any(|held| is_within(held, name) || is_within(name, held)) {
            return None;
        }
        Some(if held.is_empty() { whole } else { name })
    }
}

impl Cleared {
    /// Fails if a skipped device's holder has gone since, so that its leavings could be given out.
    /// `records` are read under the lock with which the new holder is stored.
    pub fn check<'a>(&self, records: impl Iterator<Item = &'a Record> + Clone) -> Result<()> {
        let lacks_clearing = |(device, is_part_cleared): &(Wanted, bool)| {
            let due = device.to_clear(records.clone());
            due.is_some_and(|name| !is_part_cleared || name != device.name)
        };
        if self.skipped.iter().any(lacks_clearing) {
            return Err(EngineError::RecordChanged);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use polydra_ledger::Grant;

    use super::*;

    fn claim(device: &str) -> Record {
        Record::new("uid", "team", "a", vec![Grant { device: device.into(), ..Grant::default() }])
    }

    #[test]
    fn nothing_is_cleared_under_a_holder() {
        let pod = |device: &str| Record::of_pod("uid", "team", "a", &[device.into()].into());
        for (name, is_shared, holder, expected) in [
            ("gpu-1", false, claim("gpu-10"), Some("gpu-1")),
            ("gpu-1--a", false, claim("gpu-10"), Some("gpu-1")),
            ("gpu-1--a", false, claim("gpu-1--b"), Some("gpu-1--a")),
            ("gpu-1--a", false, pod("gpu-1--b"), Some("gpu-1--a")),
            ("gpu-1", false, pod("gpu-1"), Some("gpu-1")),
            ("gpu-1", true, pod("gpu-1"), None),
            ("gpu-1", false, claim("gpu-1"), None),
            ("gpu-1", false, claim("gpu-1--a"), None),
            ("gpu-1--a", false, claim("gpu-1"), None),
        ] {
            let wanted = Wanted { name: name.into(), is_shared };
            assert_eq!(wanted.to_clear([&holder].into_iter()), expected, "{name} {holder:?}");
        }
    }

    #[test]
    fn a_device_that_was_released_after_it_was_skipped_is_not_given_out() {
        for (name, is_part_cleared, holder) in [
            ("gpu-1", false, "gpu-1"),
            ("gpu-1--a", false, "gpu-1"),
            ("gpu-1--a", true, "gpu-1--b"),
        ] {
            let wanted = Wanted { name: name.into(), is_shared: false };
            let cleared =
                Cleared { skipped: vec![(wanted, is_part_cleared)], ..Cleared::default() };
            cleared.check([claim(holder)].iter()).unwrap();
            assert!(matches!(cleared.check([].iter()), Err(EngineError::RecordChanged)));
        }
    }
}
