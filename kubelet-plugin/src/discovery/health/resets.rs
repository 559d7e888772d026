//! The record of each device's resets, in `hardware/resets/DEVICE.json`. These types are a stored
//! format, which later releases must read whole.

use std::collections::{BTreeMap, BTreeSet};

use polydra_api::node_status::{ResetAnswer, ResetState};
use polydra_model::pci::Address;
use polydra_model::{
    Discovery, Host, HostError, Journal, Reason, ResetProgress, Signal, is_of_family,
    physical_name, versioned,
};
use serde::{Deserialize, Serialize};

use super::faults::serial;

const VERSION: u64 = 1;
/// The code of a device that has needed too many resets.
pub const WORN_OUT: &str = "resets-exhausted";

/// The stages of a reset, in their order. Each is stored before its work begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// No reset is under way.
    #[default]
    Idle,
    /// Nobody may be given the devices, and the agent is closing them.
    Closing,
    /// The vendor's tool or driver may be at work.
    Resetting,
    /// The outcome is known, and the devices' faults have yet to take it in.
    Ended,
    /// The family may open the devices again.
    Reopening,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    version: u64,
    boot_id: String,
    /// The serial number of the device, or empty if it is not known.
    pub serial: String,
    pub stage: Stage,
    /// When the stage began, in seconds since the epoch.
    pub since: i64,
    /// The devices of the last reset: this one, and then the neighbours that it reaches.
    pub members: Vec<Member>,
    /// Why the last reset failed, if it did.
    pub failure: Option<String>,
    /// The faults that the last automatic reset was for, with the vendor's codes.
    pub evidence: String,
    /// The automatic resets since the device was last healthy.
    pub tries: u32,
    /// When the first try for each recent fault began, in seconds since the epoch.
    pub faults: Vec<i64>,
    /// Whether the device has failed so often that it stays out, even after a reboot.
    pub is_worn_out: bool,
    /// The answer to the last request.
    pub answer: Option<ResetAnswer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Member {
    pub name: String,
    pub address: Option<Address>,
    /// The numbers of its device nodes.
    pub node_numbers: Vec<u64>,
    /// Whether its vendor's daemon had it open.
    pub had_daemon: bool,
}

impl Record {
    /// Whether the device has a file.
    pub fn is_stored(&self) -> bool {
        self.version != 0
    }

    /// A record that knows nothing but how the last request was answered.
    pub fn with_only_its_answer(self) -> Self {
        Self { answer: self.answer, ..Self::default() }
    }

    /// How a discovery is to see the members, or `None` if it may open them.
    pub fn progress(&self) -> Option<ResetProgress> {
        match (self.stage, &self.failure) {
            (Stage::Idle | Stage::Reopening, _) => None,
            (Stage::Closing | Stage::Resetting, _) => Some(ResetProgress::Underway),
            (Stage::Ended, None) => Some(ResetProgress::Succeeded),
            (Stage::Ended, Some(_)) => Some(ResetProgress::Failed),
        }
    }

    /// Whether the reset under way was asked for by a request.
    pub fn is_requested(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.state == ResetState::Underway)
    }

    /// Gives the request that is under way, if there is one, the reset's outcome.
    pub fn answer_with_outcome(&mut self) {
        let is_requested = self.is_requested();
        if let Some(answer) = self.answer.as_mut().filter(|_| is_requested) {
            let has_failed = self.failure.is_some();
            answer.state =
                if has_failed { ResetState::Failed } else { ResetState::Succeeded }.into();
            answer.message = self.failure.clone().unwrap_or_default();
        }
    }

    /// A reboot ends any reset, and gives the device new tries.
    fn follow_reboot(&mut self) {
        self.failure = self.progress().map(|_| "the node rebooted during the reset".into());
        self.answer_with_outcome();
        (self.stage, self.tries, self.members) = (Stage::Idle, 0, Vec::new());
    }
}

/// A node's records. Every method blocks.
#[derive(Clone)]
pub struct Resets {
    files: Journal,
    host: Host,
}

impl Resets {
    /// The records that are kept inside this journal's directory.
    pub fn beside(journal: &Journal, host: Host) -> Self {
        Self { files: Journal::new(journal.dir().join("resets")), host }
    }

    /// Reads the record of each device that has one.
    pub fn all(&self) -> BTreeMap<String, Result<Record, HostError>> {
        self.files.devices().into_iter().map(|name| (name.clone(), self.read(&name))).collect()
    }

    /// Reads one device's record, which is empty if there is no file.
    pub fn read(&self, whole: &str) -> Result<Record, HostError> {
        let file = self.file(whole);
        let stored = file.read::<Record>().map_err(|cause| {
            let path = file.path().display();
            HostError::new(format!("cannot read {path}: {cause}; remove that file to allow resets"))
        })?;
        let mut record = stored.unwrap_or_default();
        if record.boot_id != self.host.boot_id()? {
            record.follow_reboot();
        }
        Ok(record)
    }

    /// Durably stores a record.
    pub fn write(&self, whole: &str, record: &Record) -> Result<(), HostError> {
        let stored = Record { version: VERSION, boot_id: self.host.boot_id()?, ..record.clone() };
        self.change(whole, |file| file.write(&stored))
    }

    pub fn remove(&self, whole: &str) -> Result<(), HostError> {
        self.change(whole, versioned::File::remove)
    }

    /// Returns the first of these devices or partitions that a reset under way reaches.
    pub fn first_in_reset<'a>(
        &self,
        mut devices: impl Iterator<Item = &'a String>,
    ) -> Option<&'a String> {
        let records = self.all().into_values().flatten();
        let members = records.filter(|record| record.progress().is_some());
        let names = members.flat_map(|record| record.members).map(|member| member.name);
        let names = BTreeSet::from_iter(names);
        devices.find(|device| names.contains(physical_name(device)))
    }

    /// Reads what a discovery of this family must know.
    pub fn of_family(&self, family: &str) -> FamilyResets {
        let names = self.files.devices().into_iter().filter(|name| is_of_family(name, family));
        FamilyResets(
            names.filter_map(|name| Some((name.clone(), self.read(&name).ok()?))).collect(),
        )
    }

    fn change(
        &self,
        whole: &str,
        change: impl FnOnce(&versioned::File) -> std::io::Result<()>,
    ) -> Result<(), HostError> {
        let file = self.file(whole);
        let failed = |cause| format!("cannot write {}: {cause}", file.path().display());
        change(&file).map_err(failed).map_err(HostError::new)
    }

    fn file(&self, whole: &str) -> versioned::File {
        versioned::File::new(self.files.path(whole), VERSION)
    }
}

/// One family's records, as they were when a discovery began.
pub struct FamilyResets(BTreeMap<String, Record>);

impl FamilyResets {
    fn closed(&self) -> impl Iterator<Item = (&Member, ResetProgress)> {
        let underway = self.0.values().filter_map(|record| Some((record, record.progress()?)));
        underway.flat_map(|(record, progress)| {
            record.members.iter().map(move |member| (member, progress))
        })
    }

    /// The addresses of the devices that the family must not open.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.closed().filter_map(|(member, _)| member.address)
    }

    /// Leaves out the devices that are being reset, and gives each worn-out device a fatal signal.
    pub fn apply(&self, found: &mut Discovery) {
        let closed = self.closed().map(|(member, progress)| (member.name.clone(), progress));
        found.leave_out(closed.collect());
        for device in &mut found.devices {
            let is_same = |record: &&Record| {
                record.serial.is_empty() || serial(device).is_none_or(|now| now == record.serial)
            };
            let record = self.0.get(physical_name(&device.name)).filter(is_same);
            if let Some(Record { evidence, .. }) = record.filter(|record| record.is_worn_out) {
                let detail = format!("it keeps failing after resets, last with: {evidence}");
                device.vitals.signals.push(Signal::fatal(Reason::Hardware, WORN_OUT, detail));
            }
        }
    }
}
