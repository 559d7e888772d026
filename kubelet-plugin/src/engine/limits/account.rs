//! Which containers have a limit on one device's memory, and how large each limit is.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use polydra_ledger::lock_file;
use polydra_model::MemoryShare;
use polydra_model::host::entry_names;
use polydra_model::versioned::{self, FormatError, ReadError};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const SUFFIX: &str = ".json";
const LOCK_DEADLINE: Duration = Duration::from_secs(5);
/// Limits are whole MiB, so that a driver's own rounding cannot make one look wrong.
pub const MIB: u64 = 1 << 20;

/// A container that has been given a limit on the device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    /// The name of its cgroup.
    pub cgroup: String,
    /// The runtime's ID for it, if the runtime said.
    pub id: Option<String>,
    /// The UID of its pod, if the runtime said.
    pub pod: Option<String>,
    /// Its shares of the device.
    pub shares: Vec<MemoryShare>,
}

impl Container {
    pub fn has(&self, share: &MemoryShare) -> bool {
        self.shares.iter().any(|held| held.holder == share.holder && held.request == share.request)
    }

    /// Its part of one of its shares, when `all` containers run.
    pub fn part_of(share: &MemoryShare, all: &[Self]) -> u64 {
        share.bytes / all.iter().filter(|other| other.has(share)).count().max(1) as u64
    }

    /// Its limit, when `all` containers run.
    pub fn limit(&self, all: &[Self]) -> u64 {
        let parts = self.shares.iter().map(|share| Self::part_of(share, all));
        parts.fold(0, u64::saturating_add) / MIB * MIB
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    containers: Vec<Container>,
}

/// One device's list of containers. While it is open, no other thread or agent changes the limits
/// on that device.
pub struct Account {
    path: PathBuf,
    pub containers: Vec<Container>,
    _lock: File,
}

impl Account {
    /// The devices that have an account in `dir`.
    pub fn devices(dir: &Path) -> Vec<String> {
        let names = entry_names(dir);
        names.iter().filter_map(|name| Some(name.strip_suffix(SUFFIX)?.to_owned())).collect()
    }

    pub fn open(dir: &Path, device: &str) -> anyhow::Result<Self> {
        fs::create_dir_all(dir)?;
        let _lock = lock_file(&dir.join(format!("{device}.lock")), LOCK_DEADLINE)?;
        let containers = Self::read(dir, device)?;
        Ok(Self { path: Self::path(dir, device), containers, _lock })
    }

    /// The device's containers, for a reader that changes nothing and so needs no lock.
    pub fn read(dir: &Path, device: &str) -> Result<Vec<Container>, ReadError> {
        match versioned::File::new(Self::path(dir, device), VERSION).read::<Stored>() {
            Ok(stored) => Ok(stored.map(|stored| stored.containers).unwrap_or_default()),
            // A loss of power can leave the file incomplete, and leaves no container running.
            Err(ReadError::Format(FormatError::Damaged(_))) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn path(dir: &Path, device: &str) -> PathBuf {
        dir.join(format!("{device}{SUFFIX}"))
    }

    /// Stores the list, or removes the file if the list is empty. It is not synced to disk, because
    /// no cgroup outlasts a reboot, and a container waits for this.
    pub fn save(&self) -> io::Result<()> {
        if self.containers.is_empty() {
            return polydra_model::durable::remove(&self.path).map(drop);
        }
        let stored = Stored { version: VERSION, containers: self.containers.clone() };
        let new = self.path.with_extension("new");
        fs::write(&new, serde_json::to_vec(&stored)?)?;
        fs::rename(new, &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(shares: &[(&str, &str, u64)]) -> Container {
        let share = |&(holder, request, mib): &(&str, &str, u64)| MemoryShare {
            holder: holder.into(),
            request: request.into(),
            device: "gpu".into(),
            bytes: mib * MIB,
        };
        let shares = shares.iter().map(share).collect();
        Container { cgroup: "/c".into(), id: None, pod: None, shares }
    }

    #[test]
    fn a_container_gets_its_part_of_each_share_and_the_limits_never_exceed_the_shares() {
        let (first, second, other) = (("a", "x", 100), ("a", "y", 30), ("b", "x", 8));
        let all = [
            container(&[first, second]),
            container(&[first]),
            container(&[first, other]),
            container(&[("c", "x", 50)]),
        ];
        assert_eq!(all.each_ref().map(|container| container.limit(&all) / MIB), [63, 33, 41, 50]);
    }

    #[test]
    fn the_first_format_is_read_and_a_later_one_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let stored = r#"{"version":1,"containers":[{"cgroup":"/c","pod":null,"shares":[
            {"holder":"a","request":"x","device":"gpu","bytes":1048576}]}]}"#;
        fs::write(dir.path().join("gpu.json"), stored).unwrap();
        assert_eq!(Account::read(dir.path(), "gpu").unwrap(), [container(&[("a", "x", 1)])]);
        fs::write(dir.path().join("gpu.json"), r#"{"version":2}"#).unwrap();
        assert!(Account::open(dir.path(), "gpu").is_err());
    }
}
