//! One card as its driver shows it.

use std::path::PathBuf;

use polydra_model::host::{fact, numbered};
use polydra_model::pci::Function;
use polydra_model::{Host, HostError, Reason, Severity, Signal, Vitals, dns_label};

use crate::common::bus;

pub const HEALTH_CODES: &[&str] = &["status-*"];

const OLD_LAYOUT: &str = "/sys/devices/virtual/accel";

pub struct Card {
    /// The number in the names of its nodes. It changes with the order in which cards are probed.
    pub number: u32,
    /// Where its driver's files are.
    pub dir: PathBuf,
    verbs: Option<u32>,
}

impl Card {
    pub fn find(host: &Host, function: &Function) -> Result<Self, HostError> {
        let in_old_layout = || {
            let dir = |number| host.path(format!("{OLD_LAYOUT}/accel{number}/device"));
            let mut all = numbered(&host.path(OLD_LAYOUT), "accel")
                .into_iter()
                .map(|number| (number, dir(number)));
            all.find(|(_, dir)| fact(&dir.join("pci_addr")) == Some(function.address.to_string()))
        };
        let (number, dir) = bus::accel_number(function)
            .map(|number| (number, function.dir.clone()))
            .or_else(in_old_layout)
            .ok_or_else(|| HostError::new("habanalabs has not created its nodes"))?;
        let verbs = numbered(&function.dir.join("infiniband_verbs"), "uverbs").first().copied();
        Ok(Self { number, dir, verbs })
    }

    /// Its slot on the baseboard.
    pub fn module_id(&self) -> Option<usize> {
        fact(&self.dir.join("module_id"))?.parse().ok()
    }

    pub fn control_node(&self) -> String {
        format!("accel/accel_controlD{}", self.number)
    }

    pub fn nodes(&self) -> Vec<String> {
        let verbs = self.verbs.map(|number| format!("infiniband/uverbs{number}"));
        [format!("accel/accel{}", self.number), self.control_node()]
            .into_iter()
            .chain(verbs)
            .collect()
    }

    /// The card's health, or `None` if its status cannot be read.
    pub fn vitals(&self) -> Option<Vitals> {
        let mut vitals = Vitals::default();
        let status = vitals.read(&self.dir.join("status"))?;
        let word = dns_label(&status);
        let (severity, reason) = match word.as_str() {
            "operational" => return Some(vitals),
            // The reset after a device's release follows every job.
            "in-reset" | "in-device-creation" | "in-reset-after-device-release" => {
                (Severity::Passing, Reason::NeedsReset)
            }
            "needs-reset" => (Severity::Fatal, Reason::NeedsReset),
            _ => (Severity::Fatal, Reason::Hardware),
        };
        let (code, detail) = (format!("status-{word}"), format!("its status is {status:?}"));
        vitals.signals.push(Signal { severity, reason, code, detail });
        Some(vitals)
    }
}
