//! The record of a device that the agent takes from its own driver. It is written before any driver
//! is changed, so that the change can be finished or undone after a crash.

use std::io;

use serde::{Deserialize, Serialize};

use super::{PARTITION, Passthrough};
use crate::host::{Host, fact};
use crate::pci::{Address, Function};
use crate::versioned;
use crate::{Device, HostError, Journal, Kind, Memory, is_of_family};

/// The newest format that this release reads, and the one that it writes.
const VERSION: u64 = 1;

/// How to give one device back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loan {
    version: u64,
    /// A reboot gives every function back, so a loan of an earlier boot means nothing.
    boot_id: String,
    /// How far the device has come.
    pub stage: Stage,
    /// The address of the device's own function.
    pub address: Address,
    /// How each function of its IOMMU group was bound, starting with the device's own.
    pub bindings: Vec<Binding>,
    /// The numbers of the device nodes that its own driver gave it.
    pub node_numbers: Vec<u64>,
    /// Whether its vendor's [daemon](super::Detaching) had it open.
    pub had_daemon: bool,
    identity: Identity,
}

/// The two stages of a loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Each function may be on its own driver, on VFIO or on none. Its family must leave it alone.
    Lent,
    /// The functions are back on their own drivers, and the family has yet to find the device.
    Returned,
}

/// How a function was bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// The function's address.
    pub address: Address,
    /// The name of its driver, if it had one.
    pub driver: Option<String>,
    /// What an admin had written to its `driver_override`.
    pub driver_override: Option<String>,
}

/// What the device is. Its family cannot say that while the device is lent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    name: String,
    id: String,
    vendor: String,
    kind: Kind,
    model: String,
    product: String,
    architecture: String,
    memory_bytes: Option<u64>,
    memory_gib: u32,
}

impl Binding {
    /// How the function is bound now.
    pub fn of(function: &Function) -> Self {
        let stated = fact(&function.dir.join("driver_override"));
        let driver_override = stated.filter(|name| name != "(null)");
        Self { address: function.address, driver: function.driver.clone(), driver_override }
    }
}

impl Loan {
    /// The loan of a device at this address, with no binding and no node yet.
    pub fn new(host: &Host, device: &Device, address: Address) -> Result<Self, HostError> {
        let Device { name, id, vendor, kind, model, product, architecture, memory, .. } =
            device.clone();
        let (memory_bytes, memory_gib) = (memory.bytes, memory.sold_gib);
        Ok(Self {
            version: VERSION,
            boot_id: host.boot_id()?,
            stage: Stage::Lent,
            address,
            bindings: Vec::new(),
            node_numbers: Vec::new(),
            had_daemon: false,
            identity: Identity {
                name,
                id,
                vendor,
                kind,
                model,
                product,
                architecture,
                memory_bytes,
                memory_gib,
            },
        })
    }

    /// The device as it is published while it is lent. No class selects it.
    pub fn device(&self) -> Device {
        let known = self.identity.clone();
        Device {
            name: known.name,
            id: known.id,
            vendor: known.vendor,
            kind: known.kind,
            model: known.model,
            product: known.product,
            architecture: known.architecture,
            memory: Memory { bytes: known.memory_bytes, sold_gib: known.memory_gib },
            partition: PARTITION.into(),
            passthrough: Passthrough::Lent,
            ..Device::on_pci("", self.address)
        }
    }
}

/// A node's loans, in one [versioned file](versioned) for each device. Every method blocks.
#[derive(Clone, Debug)]
pub struct Loans(Journal);

impl Loans {
    /// The loans that are kept inside this journal's directory.
    pub fn beside(journal: &Journal) -> Self {
        Self(Journal::new(journal.dir().join("vfio")))
    }

    /// The names of the devices that have a file, from whichever boot.
    pub fn devices(&self) -> Vec<String> {
        self.0.devices()
    }

    /// Whether this device has a file, from whichever boot.
    pub fn has(&self, device: &str) -> bool {
        self.0.has(device)
    }

    /// The device's loan, if it has one from this boot.
    pub fn read(&self, host: &Host, device: &str) -> Result<Option<Loan>, HostError> {
        let file = self.file(device);
        let loan = file.read::<Loan>().map_err(|cause| {
            HostError::new(format!(
                "cannot read {}: {cause}; once the device is on its own driver, remove that file",
                file.path().display()
            ))
        })?;
        let Some(loan) = loan else { return Ok(None) };
        Ok((loan.boot_id == host.boot_id()?).then_some(loan))
    }

    /// A family's loans from this boot. Whoever gives a device back reports one that is unreadable.
    pub fn of_family(&self, host: &Host, family: &str) -> Vec<Loan> {
        let devices = self.devices().into_iter().filter(|device| is_of_family(device, family));
        devices.filter_map(|device| self.read(host, &device).ok().flatten()).collect()
    }

    /// Durably stores a loan.
    pub fn write(&self, loan: &Loan) -> Result<(), HostError> {
        let file = self.file(&loan.identity.name);
        file.write(loan).map_err(|cause| cannot_write(&file, &cause))
    }

    /// Durably removes the device's file, if it has one.
    pub fn remove(&self, device: &str) -> Result<(), HostError> {
        let file = self.file(device);
        file.remove().map_err(|cause| cannot_write(&file, &cause))
    }

    fn file(&self, device: &str) -> versioned::File {
        versioned::File::new(self.0.path(device), VERSION)
    }
}

fn cannot_write(file: &versioned::File, cause: &io::Error) -> HostError {
    HostError::new(format!("cannot write {}: {cause}", file.path().display()))
}
