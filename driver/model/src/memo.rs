//! Remembers what was worked out from the host's files, for as long as none of them has changed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::host::Host;
use crate::trail::{Stamp, Trail};

/// A second change within one tick of a file system's clock would not show. So a value is not
/// cached while any of its files is this fresh.
const COARSEST_TICK_SECONDS: i64 = 2;

struct Cached<K, T> {
    key: K,
    stamps: Vec<(PathBuf, Stamp)>,
    value: T,
}

/// Caches one value that was computed from a key and from the host's files.
pub struct Memo<K, T>(Mutex<Option<Arc<Cached<K, T>>>>);

impl<K, T> Default for Memo<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: PartialEq, T: Clone> Memo<K, T> {
    /// Returns what `find` would return now, and calls it only if something has changed.
    ///
    /// `find` may depend only on `key`, on the paths that it [resolves](Host::resolve_under) and on
    /// the files that it [reads](Host::path_to_read), all outside sysfs and procfs. An error is not
    /// cached.
    pub fn get<E>(
        &self,
        host: &Host,
        key: K,
        find: impl FnOnce(&Host) -> Result<T, E>,
    ) -> Result<T, E> {
        let last = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_current = |cached: &Arc<Cached<K, T>>| {
            cached.key == key
                && cached.stamps.iter().all(|(path, old)| Stamp::at(path) == Some(*old))
        };
        // The files are checked without the lock, because the host may hang.
        let cached = last().clone();
        if let Some(cached) = cached.filter(is_current) {
            return Ok(cached.value.clone());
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
        *last() = stamps.map(|stamps| Arc::new(Cached { key, stamps, value: value.clone() }));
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
