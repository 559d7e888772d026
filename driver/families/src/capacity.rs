//! What the capacity that vendors' own plugins and DRA drivers advertise says of the hardware.

use polydra_model::{DRIVER, Labels, VendorStack};

use crate::Families;
use crate::conversion::{Resource, resource};

/// The ends of resources that measure a device, or watch it.
const NO_DEVICES: &[&str] = &["monitoring", "millicores", "memory.max", "tiles", "mem", "memory"];
/// A resource, and the one that counts the same hardware in whole devices.
const SAME_HARDWARE: &[(&str, &str)] = &[
    ("aws.amazon.com/neuroncore", "aws.amazon.com/neuron"),
    ("aws.amazon.com/neurondevice", "aws.amazon.com/neuron"),
];
/// DRA drivers that hand out channels between accelerators.
const CHANNEL_DRIVERS: &[&str] = &["compute-domain.nvidia.com"];

/// The devices behind an extended resource, going by the labels that vendors put on a node.
#[derive(Debug, PartialEq, Eq)]
pub struct Advertised<'a> {
    pub product: Option<&'a str>,
    pub memory_gib: Option<u64>,
    /// How many times each device is counted.
    pub replicas: u64,
}

pub fn advertised<'a>(resource: &str, labels: &'a Labels) -> Advertised<'a> {
    let resource = resource.strip_suffix(".shared").unwrap_or(resource);
    let label = |name| labels.get(&format!("{resource}.{name}")).map(String::as_str);
    let number = |name| label(name)?.trim_end_matches('G').parse::<u64>().ok();
    Advertised {
        product: label("product").or_else(|| label("product-name")),
        memory_gib: number("memory").map(|mib| mib.div_ceil(1024)).or_else(|| number("vram")),
        replicas: number("replicas").unwrap_or(1).max(1),
    }
}

/// The resource that counts this one's hardware too, in whole devices.
pub fn in_whole_devices(resource: &str) -> Option<&'static str> {
    SAME_HARDWARE.iter().find(|(own, _)| *own == resource).map(|(_, whole)| *whole)
}

/// Whether an extended resource counts accelerators.
pub fn counts_accelerators(name: &str) -> bool {
    let is_ours = name.split_once('/').is_some_and(|(domain, _)| domain == DRIVER);
    is_ours
        || matches!(resource(name), Resource::Offered(_) | Resource::Refused(_))
            && !NO_DEVICES.iter().any(|end| name.ends_with(end))
}

/// Whether a DRA driver serves accelerators; `None` if its name does not say.
pub fn serves_accelerators(driver: &str) -> Option<bool> {
    match resource(&format!("{driver}/")) {
        _ if driver == DRIVER => Some(true),
        _ if CHANNEL_DRIVERS.contains(&driver) => Some(false),
        Resource::Offered(_) | Resource::Refused(_) => Some(true),
        Resource::Unrelated => Some(false),
        Resource::Unknown => None,
    }
}

impl Families {
    pub fn of_resource(&self, name: &str) -> Option<&'static str> {
        self.of_stack(|stack| stack.has_resource(name))
    }

    pub fn of_dra_driver(&self, name: &str) -> Option<&'static str> {
        self.of_stack(|stack| stack.dra_drivers.contains(&name))
    }

    fn of_stack(&self, is_it: impl Fn(&VendorStack) -> bool) -> Option<&'static str> {
        let family = self.iter().find(|family| family.vendor_stack().is_some_and(&is_it));
        family.map(|family| family.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Flags;

    #[test]
    fn every_vendors_driver_serves_accelerators() {
        for family in Families::new(&Flags::default()).iter() {
            for driver in family.vendor_stack().map_or(&[][..], |stack| stack.dra_drivers) {
                assert_eq!(serves_accelerators(driver), Some(true), "{driver}");
            }
        }
        assert_eq!(serves_accelerators("dra.net"), Some(false));
        assert_eq!(serves_accelerators("example.com"), None);
    }

    #[test]
    fn a_resource_that_measures_a_device_counts_none() {
        for name in ["nvidia.com/gpu.shared", "huawei.com/Ascend910", "polydra.dev/jetson"] {
            assert!(counts_accelerators(name), "{name}");
        }
        for name in ["cpu", "gpu.intel.com/millicores", "gpu.intel.com/monitoring", "rdma/hca"] {
            assert!(!counts_accelerators(name), "{name}");
        }
    }
}
