//! Reads what hardware a node has from the resources, labels and DRA drivers of vendors' own
//! software.

use polydra_model::{DRIVER, Labels, VendorStack};

use crate::conversion::{Resource, resource};
use crate::family::catalogs;
use crate::registry::Families;

/// How the names end of resources that measure or watch a device, and so count none.
const NO_DEVICES: &[&str] = &["monitoring", "millicores", "memory.max", "tiles", "mem", "memory"];

/// The devices behind an extended resource, going by the labels that vendors put on a node.
#[derive(Debug, PartialEq, Eq)]
pub struct Advertised<'a> {
    /// The vendor's name for the hardware, if a label gives it.
    pub product: Option<&'a str>,
    /// The memory of one device, if a label gives it.
    pub memory_gib: Option<u64>,
    /// How many times each device is counted.
    pub replicas: u64,
}

/// What a node's labels say about the devices of one extended resource.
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

/// The resource that counts the same hardware as this one in whole devices, if there is one.
pub fn in_whole_devices(resource: &str) -> Option<&'static str> {
    let mut pairs = catalogs().iter().flat_map(|catalog| catalog.conversion.same_hardware);
    pairs.find(|(finer, _)| *finer == resource).map(|(_, whole)| *whole)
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
    let is_other =
        catalogs().iter().any(|catalog| catalog.conversion.other_dra_drivers.contains(&driver));
    match resource(&format!("{driver}/")) {
        _ if driver == DRIVER => Some(true),
        _ if is_other => Some(false),
        Resource::Offered(_) | Resource::Refused(_) => Some(true),
        Resource::Unrelated => Some(false),
        Resource::Unknown => None,
    }
}

impl Families {
    /// The name of the first family whose vendor's plugin offers this extended resource.
    pub fn of_resource(&self, name: &str) -> Option<&'static str> {
        self.of_stack(|stack| stack.has_resource(name))
    }

    /// The name of the first family whose vendor has a DRA driver of this name.
    pub fn of_dra_driver(&self, name: &str) -> Option<&'static str> {
        self.of_stack(|stack| stack.dra_drivers.contains(&name))
    }

    fn of_stack(&self, matches: impl Fn(&VendorStack) -> bool) -> Option<&'static str> {
        let family = self.iter().find(|family| family.vendor_stack().is_some_and(&matches));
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
                assert_eq!(
                    serves_accelerators(driver),
                    Some(true),
                    "add {driver} to its catalog's domains"
                );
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
