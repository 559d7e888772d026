//! Checks whether an `Allocate` response could be recorded.
//!
//! A device plugin that cannot record one must offer nothing. Each refusal fails a pod for good,
//! and the pod's replacement would come straight back to this node.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{StatVfs, StatVfsMountFlags, statvfs};

/// The size of the test file, which is more than a record or a CDI spec takes.
const PROBE_BYTES: u64 = 64 << 10;
const AMPLE_BYTES: u64 = 16 * PROBE_BYTES;
const AMPLE_FILES: u64 = 16;

/// Says why no file can be written in `dir`, if that is so. It blocks.
///
/// It writes a test file only if the disk looks full or read-only, so that a node at rest leaves
/// its disk alone.
pub fn problem(dir: &Path) -> Option<String> {
    statvfs(dir).ok().filter(|disk| !is_ample(disk))?;
    // Only a write can tell, because root has a reserve that the counts leave out.
    let probe = tempfile::tempfile_in(dir)
        .and_then(|mut file| io::copy(&mut io::repeat(0).take(PROBE_BYTES), &mut file));
    probe.err().map(|cause| format!("cannot write in {}: {}", dir.display(), cause.kind()))
}

fn is_ample(disk: &StatVfs) -> bool {
    let counts_files = disk.f_files > 0;
    !disk.f_flag.contains(StatVfsMountFlags::RDONLY)
        && disk.f_bavail.saturating_mul(disk.f_frsize) >= AMPLE_BYTES
        && (!counts_files || disk.f_favail >= AMPLE_FILES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_in_doubt_when_it_is_read_only_or_short_of_blocks_or_files() {
        let is_ample_with = |f_flag, f_bavail, f_files, f_favail| {
            let disk = statvfs("/").unwrap();
            is_ample(&StatVfs { f_flag, f_frsize: 4096, f_bavail, f_files, f_favail, ..disk })
        };
        let writable = StatVfsMountFlags::empty();
        assert!(is_ample_with(writable, 256, 100, 16));
        assert!(is_ample_with(writable, 256, 0, 0), "btrfs counts no files");
        assert!(!is_ample_with(StatVfsMountFlags::RDONLY, 256, 100, 16));
        assert!(!is_ample_with(writable, 255, 100, 16));
        assert!(!is_ample_with(writable, 256, 100, 15));
    }

    #[test]
    fn only_a_directory_that_takes_no_file_is_a_problem_and_its_message_stays_the_same() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(problem(dir.path()), None);
        assert_eq!(problem(&dir.path().join("made-on-first-use")), None);
        let full = || problem(Path::new("/proc")).unwrap();
        assert!(full().starts_with("cannot write in /proc: "), "{}", full());
        assert_eq!(full(), full(), "or the node's status would be written in every pass");
    }
}
