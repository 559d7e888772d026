//! Remembers what was worked out from the host's files, for as long as none of them has changed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::host::Host;
use crate::trail::{Stamp, Trail};

/// A second change within one tick of a file system's clock would not show.
const COARSEST_TICK_SECONDS: i64 = 2;

struct Known<K, T> {
    key: K,
    stamps: Vec<(PathBuf, Stamp)>,
    value: T,
}

pub struct Memo<K, T>(Mutex<Option<Arc<Known<K, T>>>>);

impl<K, T> Default for Memo<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, T: Clone> Memo<K, T> {
    /// What `find` would return now. It may depend only on `key`, on what it has
    /// [resolved](Host::resolve_under) and on the files that it has [read](Host::path_to_read),
    /// outside sysfs and procfs. Errors are not remembered.
    pub fn get<E>(
        &self,
        host: &Host,
        key: K,
        find: impl FnOnce(&Host) -> Result<T, E>,
    ) -> Result<T, E> {
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_true = |known: &Arc<Known<K, T>>| {
            known.key == key && known.stamps.iter().all(|(path, old)| Stamp::at(path) == Some(*old))
        };
        // Not under the lock, since the host may hang.
        let known = last().clone();
        if let Some(known) = known.filter(is_true) {
            return Ok(known.value.clone());
        }
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |now| now.as_secs() as i64);
        let trail = Arc::<Trail>::default();
        let value = find(&host.leaving(trail.clone()))?;
        let stamps = trail.take();
        let settled = |(path, stamp): (_, Option<Stamp>)| {
            Some((path, stamp.filter(|stamp| stamp.changed_seconds < now - COARSEST_TICK_SECONDS)?))
        };
        let stamps: Option<_> = stamps.into_iter().map(settled).collect();
        *last() = stamps.map(|stamps| Arc::new(Known { key, stamps, value: value.clone() }));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_answer_lasts_until_anything_on_its_way_changes() {
        type Change = fn(&Host);
        let changes: [(Change, &str); 6] = [
            (|host| fs::write(host.path("/d/usr/lib/a"), "new").unwrap(), "new"),
            (|host| fs::remove_file(host.path("/d/usr/lib/a")).unwrap(), ""),
            (|host| fs::write(host.path("/d/first"), "earlier").unwrap(), "earlier"),
            (|host| fs::write(host.path("/d/opt/a"), "deeper").unwrap(), "deeper"),
            (|host| fs::remove_file(host.path("/d/lib")).unwrap(), ""),
            (|host| fs::rename(host.path("/d"), host.path("/e")).unwrap(), ""),
        ];
        let dirs = changes.map(|_| tempfile::tempdir().unwrap());
        let hosts = dirs.each_ref().map(|dir| Host::new(dir.path()));
        for host in &hosts {
            fs::create_dir_all(host.path("/d/usr/lib")).unwrap();
            fs::create_dir(host.path("/d/opt")).unwrap();
            fs::write(host.path("/d/usr/lib/a"), "old").unwrap();
            symlink("/usr/lib", host.path("/d/lib")).unwrap();
        }
        let searches = Cell::new(0);
        let read = |memo: &Memo<u8, String>, host, key| {
            let search = |host: &Host| {
                searches.set(searches.get() + 1);
                let mut names = ["/first", "/opt/a", "/lib/a"].into_iter();
                let file =
                    names.find_map(|name| host.resolve_under("/d".as_ref(), name.as_ref()).ok());
                file.map_or(Ok(String::new()), |file| fs::read_to_string(host.path_to_read(file)))
            };
            searches.set(0);
            (memo.get(host, key, search).unwrap(), searches.get())
        };
        std::thread::sleep(Duration::from_secs(COARSEST_TICK_SECONDS as u64 + 1));
        for (host, (change, expected)) in hosts.iter().zip(changes) {
            let memo = Memo::default();
            assert_eq!([0, 0, 1].map(|key| read(&memo, host, key).1), [1, 0, 1]);
            change(host);
            assert_eq!(read(&memo, host, 1), (expected.into(), 1));
        }
    }
}
