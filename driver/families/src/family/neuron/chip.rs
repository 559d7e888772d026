//! One chip's files. Some have moved between driver versions, so both places are tried.

use std::path::PathBuf;

use polydra_model::host::{fact, numbered, read_fact};
use polydra_model::{Host, Reason, Severity, Signal, Vitals, dns_label};

use crate::common::sensors::count;

pub const NAME: &str = "neuron";
const CHIPS: &str = "/sys/devices/virtual/neuron_device";
pub const ECC_COUNTERS: [&str; 3] =
    ["sram_ecc_uncorrected", "mem_ecc_uncorrected", "mem_ecc_repairable_uncorrected"];

pub const HEALTH_CODES: &[&str] = &[
    "sram-ecc-uncorrected",
    "mem-ecc-uncorrected",
    "mem-ecc-repairable-uncorrected",
    "unhealthy-*",
    "reset-N",
    "no-answer",
];

pub struct Chip {
    pub number: usize,
    pub dir: PathBuf,
}

impl Chip {
    pub fn all(host: &Host) -> Vec<Self> {
        numbered(&host.path(CHIPS), "neuron")
            .into_iter()
            .map(|number| Self::at(host, number as usize))
            .collect()
    }

    pub fn at(host: &Host, number: usize) -> Self {
        Self { number, dir: host.path(format!("{CHIPS}/neuron{number}")) }
    }

    pub fn node(&self) -> String {
        format!("neuron{}", self.number)
    }

    pub fn product(&self) -> String {
        fact(&self.dir.join("info/architecture/device_name")).unwrap_or_default()
    }

    /// The chip's serial number. It is `None` for the first Inferentia, which has none.
    pub fn serial(&self) -> Result<Option<String>, String> {
        let file = self.dir.join("info/serial_number");
        let is_serial =
            |text: &String| text.len() <= 32 && text.chars().all(|c| c.is_ascii_hexdigit());
        match fact(&file).filter(is_serial) {
            None if file.exists() || self.product() != "Inferentia" => {
                Err("its serial number cannot be read".into())
            }
            serial => Ok(serial),
        }
    }

    /// The numbers of the chips that it is linked to, or `None` if they cannot be read.
    pub fn neighbours(&self) -> Option<Vec<usize>> {
        let list = read_fact(&self.file("info", "connected_devices")?).ok()?.unwrap_or_default();
        Some(list.split(',').filter_map(|number| number.trim().parse().ok()).collect())
    }

    pub fn event_file(&self) -> Option<PathBuf> {
        self.file("stats/hardware", "health_status/hw_error_event")
    }

    pub fn reset_file(&self) -> Option<PathBuf> {
        self.file("ctrl", "reset")
    }

    /// The first health file that gives no number, among those that every supported driver has. The
    /// other sources of health came with later drivers.
    pub fn missing_health_file(&self, has_ecc: bool) -> Option<&'static str> {
        let counters = ECC_COUNTERS.into_iter().take(if has_ecc { 2 } else { 0 });
        let counters =
            counters.map(|name| (name, Some(self.dir.join("stats/hardware").join(name))));
        let mut files = counters.chain([("reset", self.reset_file())]);
        files.find(|(_, path)| path.as_deref().and_then(count).is_none()).map(|(name, _)| name)
    }

    pub fn examine(&self, vitals: &mut Vitals) {
        for counter in ECC_COUNTERS {
            match vitals
                .read(&self.dir.join("stats/hardware").join(counter))
                .map(|text| text.parse::<u32>())
            {
                None | Some(Ok(0)) => {}
                Some(Err(_)) => vitals.partial = true,
                Some(Ok(count)) => vitals.signals.push(Signal::fatal(
                    Reason::Memory,
                    dns_label(counter),
                    format!("{count} uncorrected memory errors"),
                )),
            }
        }
        let components = self.file("stats/hardware", "health_status/unhealthy_components");
        let components = components.and_then(|file| vitals.read(&file)).unwrap_or_default();
        for component in components.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let reason = match component {
                "device_unreachable" => Reason::Lost,
                "hbm" | "sram" => Reason::Memory,
                link if link.starts_with("link") => Reason::Link,
                _ => Reason::Hardware,
            };
            let code = format!("unhealthy-{}", dns_label(component));
            vitals.signals.push(Signal::fatal(
                reason,
                code,
                format!("its driver reports {component}"),
            ));
        }
        match self.reset_file().and_then(|file| vitals.read(&file)).as_deref() {
            Some("0") => vitals.signals.push(
                Signal::fatal(Reason::NeedsReset, "reset-0", "it is being reset")
                    .of_severity(Severity::Passing),
            ),
            Some("2") => vitals.signals.push(Signal::fatal(
                Reason::NeedsReset,
                "reset-2",
                "its reset has failed",
            )),
            _ => {}
        }
    }

    fn file(&self, other_dir: &str, name: &str) -> Option<PathBuf> {
        [self.dir.join(name), self.dir.join(other_dir).join(name)]
            .into_iter()
            .find(|path| path.exists())
    }
}
