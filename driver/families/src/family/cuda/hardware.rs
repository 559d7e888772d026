//! Which of the two families serves a host.

use polydra_model::Host;
use polydra_model::host::fact;
use polydra_model::pci::{self, Function};

pub const JETSON_RELEASE: &str = "/etc/nv_tegra_release";
const VENDOR_ID: u16 = 0x10de;
/// Thor's GPU is on the PCI bus, as a discrete one would be.
const THOR: u16 = 0x2b00;

pub fn is_gpu(function: &Function) -> bool {
    function.vendor_id == Some(VENDOR_ID) && function.is_accelerator()
}

/// Whether the family `jetson` serves this host. Otherwise `nvidia` does. They never both do,
/// because a Jetson's CSV files name the nodes of a discrete GPU too.
pub fn is_jetson(host: &Host) -> bool {
    let is_tegra = host.resolve(JETSON_RELEASE).is_ok()
        || fact(&host.path("/sys/devices/soc0/family"))
            .is_some_and(|family| family.to_ascii_lowercase().starts_with("tegra"));
    let is_discrete = |function: &Function| is_gpu(function) && function.device_id != Some(THOR);
    is_tegra && !pci::functions(host).iter().any(is_discrete)
}
