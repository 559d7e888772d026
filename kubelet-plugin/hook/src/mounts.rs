//! The kernel's table of mounts. The config says only where a mount was aimed, and an image's
//! symlinks can make it land elsewhere.

use anyhow::{Context, Result};

pub struct Mounts(Vec<Mount>);

struct Mount {
    id: String,
    parent: String,
    /// Still escaped.
    point: String,
}

impl Mounts {
    pub fn read() -> Result<Self> {
        let table =
            std::fs::read("/proc/self/mountinfo").context("cannot read /proc/self/mountinfo")?;
        let mount = |line: &str| {
            let mut fields = line.split(' ').map(str::to_owned);
            Some(Mount { id: fields.next()?, parent: fields.next()?, point: fields.nth(2)? })
        };
        Ok(Self(String::from_utf8_lossy(&table).lines().filter_map(mount).collect()))
    }

    /// A mount that covers another has that one for its parent.
    pub fn lies_directly_on(&self, id: &str, parent: &str) -> bool {
        self.0.iter().any(|mount| mount.id == id && mount.parent == parent)
    }

    /// Whether this mount hides the root that the runtime gave a `/proc`.
    pub fn covers_the_root(&self, id: &str) -> bool {
        let Some(top) = self.0.iter().find(|mount| mount.id == id) else { return false };
        let point = format!("{}/proc", top.point);
        let mut procs = self.0.iter().filter(|mount| mount.point == point).peekable();
        procs.peek().is_some() && procs.all(|mount| mount.parent != id)
    }
}
