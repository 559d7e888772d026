//! Where the limiter keeps its sockets and files.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use polydra_model::Host;
use polydra_model::host::fact;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone)]
pub struct Paths {
    /// The directory in which the hook looks for an agent to ask.
    pub sockets: PathBuf,
    /// The directory of the devices' accounts.
    pub accounts: PathBuf,
}

impl Paths {
    pub fn new(plugin_dir: &Path) -> Self {
        Self { sockets: plugin_dir.join("limits"), accounts: plugin_dir.join("limited") }
    }

    /// Records that the device's driver may keep limits that outlast their cgroups, until the host
    /// reboots. This blocks.
    pub fn mark_lingering(&self, host: &Host, device: &str) -> io::Result<()> {
        if self.may_linger(host, device) {
            return Ok(());
        }
        fs::write(self.marker(device), fs::read(host.path(BOOT_ID))?)
    }

    /// Whether a container could inherit a limit on this device. This blocks.
    pub fn may_linger(&self, host: &Host, device: &str) -> bool {
        fact(&self.marker(device)).is_some_and(|boot| fact(&host.path(BOOT_ID)) == Some(boot))
    }

    fn marker(&self, device: &str) -> PathBuf {
        self.accounts.join(format!("{device}.boot"))
    }
}
