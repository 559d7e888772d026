//! Changes to hardware: partitions, and settings that last as long as a claim does.
//!
//! The agent works out a [`DesiredState`] for each physical device from its ledger, and the family
//! brings the hardware to that state. The family writes each step to the [`Journal`] before it
//! takes it, so that the step can be finished or undone after a crash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::{Host, entry_names};
use crate::tuning::ClaimSettings;

/// The part of a family that splits devices.
///
/// A family that has it promises that its discovery follows
/// [`Context::partitioning_of`](crate::Context::partitioning_of).
pub trait Partitioning {
    /// Whether making a partition on demand changes the hardware, and so can fail. Such a partition
    /// is made before its pod is bound, where the cluster allows that.
    fn changes_hardware(&self) -> bool {
        true
    }

    /// Brings one physical device to the desired state, from whatever a crash or a reboot left,
    /// and returns whether it changed anything.
    ///
    /// Afterwards each held partition on demand exists, made for its present holder, no other
    /// partition that Polydra made exists, and the device-wide settings are in force. Write each
    /// step to the journal before taking it, and remove the entry once nothing is left to undo.
    ///
    /// It is called repeatedly for every device that has a journal entry, but never twice at once
    /// for one device, even by two agents. The default suits partitions that always exist.
    fn arrange(
        &self,
        _host: &Host,
        _desired: &DesiredState,
        _journal: &Journal,
    ) -> Result<bool, ArrangeError> {
        Ok(false)
    }
}

/// How the node config splits a whole device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionPolicy {
    /// Partitions are made as claims ask for them.
    OnDemand,
    /// The device keeps one partition for each of these profiles. The list is not empty.
    Layout(Vec<String>),
}

/// What one physical device should be like, according to the ledger.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredState {
    /// The whole device's name.
    pub device: String,
    /// The names of the device or its partitions that are held, each with the UID of a holder.
    pub held: BTreeMap<String, String>,
    /// The device-wide settings of its holders. Any other setting is to be undone.
    pub settings: ClaimSettings,
    /// If its holders have shares whose limit on compute needs setting up, how many equal shares
    /// it has. Like a setting, that limit is to be undone when this is `None`.
    pub compute_shares: Option<u64>,
    /// Whether some holder's settings are unknown, in which case no setting may be undone.
    pub keeps_settings: bool,
    /// The device's entry in [`Discovery::layouts_due`](crate::Discovery::layouts_due), once
    /// nothing holds the device or can come to, but for the partitions that are
    /// [passed over](crate::Discovery::passed_over). `None` keeps the layout that was last asked
    /// for, unless that is lost and the device is held as it stands.
    pub layout: Option<Vec<String>>,
}

/// Why a device could not be brought to its desired state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArrangeError {
    /// A process still uses a partition that has to go.
    #[error("{0}")]
    Busy(String),
    /// Any other failure. What is left to do stays in the journal.
    #[error("{0}")]
    Failed(String),
}

/// The directory in which a family records what it is about to do to a device, and what it has
/// done. Each physical device has one [versioned file](crate::versioned) in the family's format.
///
/// The entries outlast a reboot, so later releases must be able to read them.
#[derive(Clone, Debug)]
pub struct Journal {
    dir: PathBuf,
}

impl Journal {
    /// The journal in this directory, which need not exist yet.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// The directory, which also has the files that ask for [services](crate::service).
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The names of the devices that have an entry.
    pub fn devices(&self) -> Vec<String> {
        let names = entry_names(&self.dir);
        names.iter().filter_map(|name| Some(name.strip_suffix(".json")?.to_owned())).collect()
    }

    /// Whether this whole device has an entry.
    pub fn has(&self, device: &str) -> bool {
        self.path(device).exists()
    }

    /// The file of this whole device's entry, whether or not it exists.
    pub fn path(&self, device: &str) -> PathBuf {
        self.dir.join(format!("{device}.json"))
    }
}
