//! One PCI function as sysfs shows it. The module [`pci`](crate::pci) finds them on a host.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::error::HostError;
use crate::fact::{entry_names, fact, field, link_name};

/// The address of a PCI function, as in `0000:1b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Address {
    /// The PCI segment. Some hosts have numbers above `ffff`.
    pub domain: u32,
    /// The bus within the domain.
    pub bus: u8,
    /// The slot on the bus, below 32.
    pub device: u8,
    /// The function within the slot, below 8.
    pub function: u8,
}

impl Address {
    /// The form that Kubernetes defines, which has no room for a domain above `ffff`.
    pub(crate) fn standard_bus_id(self) -> Option<String> {
        (self.domain <= 0xffff).then(|| self.to_string())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl FromStr for Address {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let parse = || {
            let (domain, rest) = text.split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            Some(Self {
                domain: hex(domain)?,
                bus: hex(bus)?,
                device: hex(device).filter(|device| *device < 32)?,
                function: hex(function).filter(|function| *function < 8)?,
            })
        };
        parse().ok_or_else(|| HostError::new(format!("{text:?} is not a PCI address")))
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

/// Parses a hexadecimal number, with or without `0x`. Returns `None` if it does not fit the type.
pub fn hex<T: TryFrom<u64>>(text: &str) -> Option<T> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()?.try_into().ok()
}

/// One PCI function. A fact is `None` if sysfs does not give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// Where it is on the bus.
    pub address: Address,
    /// Its sysfs directory, as this process sees it.
    pub dir: PathBuf,
    /// The PCI ID of its vendor.
    pub vendor_id: Option<u16>,
    /// The PCI ID of the product.
    pub device_id: Option<u16>,
    /// Its class, subclass and programming interface, one byte each.
    pub class: Option<u32>,
    /// The name of the kernel driver that it is bound to.
    pub driver: Option<String>,
}

impl Function {
    /// Every fact is in `uevent` and again in a file of its own, so one unreadable file costs none.
    pub(crate) fn read(dir: PathBuf) -> Option<Self> {
        let uevent = fact(&dir.join("uevent")).unwrap_or_default();
        let stated = |key| field(&uevent, key, '=');
        let file = |name| fact(&dir.join(name));

        let named = dir.file_name().and_then(|name| name.to_str()?.parse().ok());
        let ids = stated("PCI_ID").and_then(|ids| ids.split_once(':'));
        Some(Self {
            address: named.or_else(|| stated("PCI_SLOT_NAME")?.parse().ok())?,
            vendor_id: ids.and_then(|(vendor, _)| hex(vendor)).or_else(|| hex(&file("vendor")?)),
            device_id: ids.and_then(|(_, device)| hex(device)).or_else(|| hex(&file("device")?)),
            class: stated("PCI_CLASS").and_then(hex).or_else(|| hex(&file("class")?)),
            driver: stated("DRIVER").map(str::to_owned).or_else(|| link_name(&dir.join("driver"))),
            dir,
        })
    }

    /// Whether its kernel driver is one of these.
    pub fn is_bound_to(&self, drivers: &[&str]) -> bool {
        self.driver.as_deref().is_some_and(|driver| drivers.contains(&driver))
    }

    /// Whether it is a display controller or a processing accelerator, and not, for example, a
    /// card's audio function.
    pub fn is_accelerator(&self) -> bool {
        self.class.is_some_and(|class| matches!(class >> 16, 0x03 | 0x12))
    }

    /// Its `card<N>` and `renderD<M>` names under `/dev/dri`.
    pub fn drm_nodes(&self) -> Vec<String> {
        let mut names = entry_names(&self.dir.join("drm"));
        names.retain(|name| name.starts_with("card") || name.starts_with("renderD"));
        names
    }
}

/// What a host that reads the bus only once has read so far.
#[derive(Debug, Default)]
pub(crate) struct Bus {
    pub(crate) functions: OnceLock<Vec<Function>>,
    pub(crate) rdma_roots: OnceLock<Vec<String>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_take_the_kernel_form() {
        let address: Address = "00000000:1B:00.0".parse().unwrap();
        assert_eq!(address.standard_bus_id().unwrap(), "0000:1b:00.0");
        let wide: Address = "10000:01:00.0".parse().unwrap();
        assert_eq!((wide.to_string().as_str(), wide.standard_bus_id()), ("10000:01:00.0", None));
        assert!("amdgpu_xcp_3".parse::<Address>().is_err());
    }
}
