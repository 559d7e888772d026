//! The host's file tree, wherever this process sees it.

use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::{fs, io};

use crate::error::HostError;
pub use crate::fact::{entry_names, fact, field, link_name, numbered, read_fact};
use crate::function::Bus;
use crate::trail::Trail;

const MAX_SYMLINKS: usize = 40;
/// The name of a source other than a file, such as a vendor's library, and what it said.
pub type Answer = (String, serde_json::Value);

/// The host's file tree. A family reaches every file through this, so that the agent can run in a
/// container and a test can give it a simulated host.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    pub(crate) bus: Option<Arc<Bus>>,
    trail: Option<Arc<Trail>>,
    capture: Option<mpsc::Sender<Answer>>,
}

impl Host {
    /// The host whose `/` this process sees at `root`.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), bus: None, trail: None, capture: None }
    }

    /// The same host, on which every [answer](Self::record_answer) is sent to `capture`.
    pub fn captured_by(&self, capture: mpsc::Sender<Answer>) -> Self {
        Self { capture: Some(capture), ..self.clone() }
    }

    /// Records what a library, a driver or a server said, if a capture is running.
    pub fn record_answer(&self, source: &str, answer: impl FnOnce() -> serde_json::Value) {
        if let Some(capture) = &self.capture {
            // A family that has hung may outlive the capture.
            drop(capture.send((source.to_owned(), answer())));
        }
    }

    /// The same host, for which the PCI functions and RDMA NICs are listed only once. Its clones
    /// share those lists.
    pub fn reading_the_bus_once(&self) -> Self {
        Self { bus: Some(Arc::default()), ..self.clone() }
    }

    /// The same host, on which resolving a path adds the files that it looks at to `trail`.
    pub(crate) fn leaving(&self, trail: Arc<Trail>) -> Self {
        Self { trail: Some(trail), ..self.clone() }
    }

    /// Where this process finds a path of the host.
    ///
    /// That is enough for sysfs and procfs, whose symlinks are relative. Anywhere else,
    /// [`resolve`](Self::resolve) the path first.
    pub fn path(&self, host_path: impl AsRef<Path>) -> PathBuf {
        join_under(&self.root, host_path.as_ref())
    }

    /// The host's own name for an existing file, with symlinks followed as the host would.
    pub fn resolve(&self, host_path: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.resolve_under(Path::new("/"), host_path.as_ref())
    }

    /// Like [`resolve`](Self::resolve), for a path in a tree such as a driver container's, whose
    /// absolute symlinks start at `root`. The result includes `root`.
    pub fn resolve_under(&self, root: &Path, path: &Path) -> io::Result<PathBuf> {
        let base = self.path(root);
        if self.trail.is_some() {
            // With the slash, a root that is a symlink counts as its directory.
            self.look_at(&base.join(""), true)?;
        }
        // `resolved` is the path so far below `root`, and `entry` is the same place as this process
        // sees it.
        let (mut resolved, mut entry) = (PathBuf::new(), base.clone());
        let mut rest = path.to_owned();
        'path: for _ in 0..=MAX_SYMLINKS {
            let mut components = rest.components();
            while let Some(next) = components.next() {
                match next {
                    Component::RootDir => (resolved, entry) = (PathBuf::new(), base.clone()),
                    Component::ParentDir => {
                        if resolved.pop() {
                            entry.pop();
                        }
                    }
                    Component::CurDir | Component::Prefix(_) => {}
                    Component::Normal(name) => {
                        entry.push(name);
                        if self.look_at(&entry, false)?.is_symlink() {
                            rest = entry.read_link()?.join(components.as_path());
                            entry.pop();
                            continue 'path;
                        }
                        resolved.push(name);
                    }
                }
            }
            return Ok(join_under(root, &resolved));
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }

    /// Where this process reads a resolved file whose content a [`Memo`](crate::Memo) depends on.
    pub fn path_to_read(&self, host_path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(host_path);
        if let Some(trail) = &self.trail {
            trail.record(&path, path.symlink_metadata().ok().as_ref());
        }
        path
    }

    /// Reads an entry's metadata, and adds it to the trail unless its directory already covers it.
    /// A file or link that comes, goes or is replaced changes its directory, and every directory on
    /// the way is in the trail. The root has no such directory.
    fn look_at(&self, entry: &Path, is_root: bool) -> io::Result<fs::Metadata> {
        let file = entry.symlink_metadata();
        let shows_in_its_directory = match &file {
            Ok(found) => !found.is_dir(),
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        };
        if let Some(trail) = self.trail.as_ref().filter(|_| is_root || !shows_in_its_directory) {
            trail.record(entry, file.as_ref().ok());
        }
        file
    }

    /// Whether the host has a `/dev` in which to look for nodes. A copy of a machine's sysfs has
    /// none.
    pub fn has_device_nodes(&self) -> bool {
        self.path("/dev").is_dir()
    }

    /// A fault that names the first of these device nodes that does not exist, if any.
    pub fn missing_node(&self, nodes: &[PathBuf]) -> Option<String> {
        let missing = nodes.iter().find(|node| self.resolve(node).is_err())?;
        Some(format!("device node {} is missing", missing.display()))
    }

    /// A fault that names the first of these names that `/dev` lacks. A host without a `/dev` has
    /// no such fault.
    pub fn missing_in_dev(&self, names: &[impl AsRef<str>]) -> Option<String> {
        let nodes: Vec<_> =
            names.iter().map(|name| Path::new("/dev").join(name.as_ref())).collect();
        self.missing_node(&nodes).filter(|_| self.has_device_nodes())
    }

    /// A kernel module's version. It is empty for a module that declares none, as those in the
    /// kernel's own tree do.
    pub fn module_version(&self, module: &str) -> String {
        fact(&self.path(format!("/sys/module/{module}/version"))).unwrap_or_default()
    }

    /// What tells this boot of the host from every other. It is empty if the host does not say.
    pub fn boot_id(&self) -> Result<String, HostError> {
        let boot = read_fact(&self.path("/proc/sys/kernel/random/boot_id"));
        let failed = |cause| HostError::new(format!("cannot read the boot ID: {cause}"));
        Ok(boot.map_err(failed)?.unwrap_or_default())
    }

    /// The size of the host's RAM, or `None` if it cannot be read.
    pub fn memory_bytes(&self) -> Option<u64> {
        let meminfo = fact(&self.path("/proc/meminfo"))?;
        field(&meminfo, "MemTotal", ':')?
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()?
            .checked_mul(1024)
    }
}

/// `path`, which is usually absolute, taken as relative to `root`.
pub fn join_under(root: &Path, path: &Path) -> PathBuf {
    root.components().chain(path.components().filter(|part| *part != Component::RootDir)).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symlinks_resolve_inside_their_own_root() {
        let dir = tempfile::tempdir().unwrap();
        let host = Host::new(dir.path());
        fs::create_dir_all(host.path("/driver/usr/lib")).unwrap();
        fs::write(host.path("/driver/usr/lib/real"), "").unwrap();
        symlink("/usr/lib", host.path("/driver/lib")).unwrap();
        symlink("../../../../lib/real", host.path("/driver/usr/lib/up")).unwrap();
        symlink("loop", host.path("/loop")).unwrap();
        symlink("/etc/passwd", host.path("/outside")).unwrap();

        let resolved = host.resolve_under(Path::new("/driver"), Path::new("/lib/up"));
        assert_eq!(resolved.unwrap(), Path::new("/driver/usr/lib/real"));
        assert!(host.resolve("/loop").unwrap_err().to_string().contains("too many"));
        assert_eq!(host.resolve("/outside").unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
