//! The faults that outlast the agent. Later releases must read this format whole.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use polydra_model::host::fact;
use polydra_model::{Device, Host, Reason};
use serde::{Deserialize, Serialize};

use polydra_model::durable;

const VERSION: u64 = 1;

pub type Records = BTreeMap<String, Record>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Of the whole device; empty if it is not known.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declaration: Option<String>,
    pub relapses: u32,
    /// By code.
    pub faults: BTreeMap<String, Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
    /// It was an event, so silence is no evidence that it is over.
    pub awaits_reset: bool,
    /// The device's counter when it was raised.
    pub since_reset: Option<u64>,
    #[serde(skip)]
    pub absent_since: Option<Instant>,
}

impl Record {
    pub fn new(device: &Device, relapses: u32) -> Self {
        Self {
            id: serial(device).unwrap_or_default().to_owned(),
            declaration: device.declaration.clone(),
            relapses,
            faults: BTreeMap::new(),
        }
    }

    pub fn is_of_other_hardware(&self, device: &Device) -> bool {
        !self.id.is_empty() && serial(device).is_some_and(|serial| serial != self.id)
    }
}

/// An `id` falls back to the address while the serial cannot be read, which is no new hardware.
fn serial(device: &Device) -> Option<&str> {
    let id = device.parent.as_ref().unwrap_or(&device.id);
    id.parse::<polydra_model::pci::Address>().is_err().then_some(id)
}

impl Fault {
    pub fn new(reason: Reason) -> Self {
        Self {
            reason,
            detail: String::new(),
            awaits_reset: false,
            since_reset: None,
            absent_since: None,
        }
    }

    /// A counter below the one of the fault's time shows a reset.
    pub fn follow_counter(&mut self, now: Option<u64>) {
        self.since_reset = self.since_reset.or(now);
        if now.is_some() && now < self.since_reset {
            self.awaits_reset = false;
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    version: u64,
    boot_id: String,
    devices: Records,
}

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

/// One family's file.
#[derive(Clone)]
pub struct Store {
    path: PathBuf,
    host: Host,
}

impl Store {
    pub fn new(plugin_dir: &Path, family: &str, host: Host) -> Self {
        Self { path: plugin_dir.join(format!("health/{family}.json")), host }
    }

    /// A reboot resets every device, and a fault that outlasts it shows itself again.
    pub fn load(&self) -> Result<Records> {
        let Some(bytes) = self.read()? else {
            return Ok(Records::new());
        };
        let stored: Stored = serde_json::from_slice(&bytes).with_context(|| {
            let aside = self.path.with_extension("damaged");
            drop(fs::rename(&self.path, &aside));
            format!("earlier faults are forgotten, because {} is damaged", aside.display())
        })?;
        Ok(if stored.boot_id == self.boot_id() { stored.devices } else { Records::new() })
    }

    pub fn save(&self, records: &Records) -> Result<()> {
        self.read()?;
        let stored = Stored { version: VERSION, boot_id: self.boot_id(), devices: records.clone() };
        let saved = if records.is_empty() {
            durable::remove(&self.path).map(drop)
        } else {
            durable::write(&self.path, &serde_json::to_vec(&stored)?)
        };
        saved.with_context(|| {
            format!("a restart would forget its faults: cannot write {}", self.path.display())
        })
    }

    fn read(&self) -> Result<Option<Vec<u8>>> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        let version =
            serde_json::from_slice(&bytes).map_or(VERSION, |stated: Versioned| stated.version);
        ensure!(
            version <= VERSION,
            "{} is in format {version}, from a newer Polydra, and is neither used nor changed",
            self.path.display()
        );
        Ok(Some(bytes))
    }

    fn boot_id(&self) -> String {
        fact(&self.host.path("/proc/sys/kernel/random/boot_id")).unwrap_or_default()
    }
}
