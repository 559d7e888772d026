//! Files from real machines. They are not in this repository, so the tests that need them are
//! ignored unless asked for:
//!
//! ```sh
//! POLYDRA_CAPTURES=DIR cargo test --test families --test discover captures:: -- --ignored
//! ```

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub fn file(name: &str) -> PathBuf {
    let dir = std::env::var_os("POLYDRA_CAPTURES");
    PathBuf::from(dir.expect("POLYDRA_CAPTURES must name the directory of captures")).join(name)
}

/// Unpacks a sysfs tree into a directory `name` inside the returned one.
pub fn unpack(name: &str) -> TempDir {
    let (archive, dir) = (file(&format!("{name}.tar.gz")), tempfile::tempdir().unwrap());
    let status = Command::new("tar").arg("-xzf").arg(archive).current_dir(&dir).status().unwrap();
    assert!(status.success(), "cannot unpack {name}");
    dir
}
