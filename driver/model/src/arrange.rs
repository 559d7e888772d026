//! Changes to hardware: partitions, and settings that last while a claim does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use crate::durable;
use crate::host::entry_names;

/// How the node's config has a whole device split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioning {
    /// Into whatever claims ask for.
    OnDemand,
    /// Into these profiles, for good. Not empty.
    Layout(Vec<String>),
}

/// A setting that a claim or class may give under `settings.FAMILY` of its `DeviceConfig`.
#[derive(Clone, Copy, Debug)]
pub struct ClaimSetting {
    pub name: &'static str,
    pub values: &'static [&'static str],
    /// It changes the hardware, and so reaches every holder of the physical device.
    pub is_device_wide: bool,
}

/// One family's [`ClaimSetting`]s, by name.
pub type ClaimSettings = BTreeMap<String, String>;

/// What one physical device should be like, going by the ledger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// The whole device's name.
    pub device: String,
    /// It or those of its parts that are held, each with the UID of a holder.
    pub held: BTreeMap<String, String>,
    /// The device-wide settings of its holders. Any other is to be undone.
    pub settings: ClaimSettings,
    /// A holder's settings are not known, so none is to be undone after all.
    pub keeps_settings: bool,
    /// Its entry in [`Discovery::layouts_due`](crate::Discovery::layouts_due), once nothing holds
    /// it or can come to. Otherwise the layout that was last ordered stands.
    pub layout: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArrangeError {
    /// A process still uses what has to go.
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Failed(String),
}

/// Where a family records what it is about to do to a device, and what it has done: a file for each
/// physical device. It outlasts a reboot, so later releases must read it.
#[derive(Clone, Debug)]
pub struct Notebook(PathBuf);

impl Notebook {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Those that have a note.
    pub fn devices(&self) -> Vec<String> {
        let names = entry_names(&self.0);
        names.iter().filter_map(|name| Some(name.strip_suffix(".json")?.to_owned())).collect()
    }

    pub fn has(&self, device: &str) -> bool {
        self.path(device).exists()
    }

    pub fn read(&self, device: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.path(device)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            note => note.map(Some),
        }
    }

    /// Durable when it returns, as is the next.
    pub fn write(&self, device: &str, note: &[u8]) -> io::Result<()> {
        durable::write(&self.path(device), note)
    }

    pub fn remove(&self, device: &str) -> io::Result<()> {
        durable::remove(&self.path(device)).map(drop)
    }

    pub fn path(&self, device: &str) -> PathBuf {
        self.0.join(format!("{device}.json"))
    }
}
