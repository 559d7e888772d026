//! The setting without which VFIO refuses a chip to libtpu. A TPU VM's IOMMU does not remap
//! interrupts, and the kernel forgets the setting at each boot.

use std::fs::File;
use std::io::Write;

use polydra_model::host::fact;
use polydra_model::{Host, HostError};

const SETTING: &str = "/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts";

/// Whether the setting is known to be off. Its file is absent until the module is loaded, and on a
/// kernel that has no such setting.
fn is_off(host: &Host) -> bool {
    fact(&host.path(SETTING)).is_some_and(|value| value == "N")
}

pub fn fault(host: &Host) -> Option<String> {
    is_off(host)
        .then(|| format!("libtpu cannot open it until {SETTING} is Y, which the agent sets"))
}

pub fn allow(host: &Host) -> Result<(), HostError> {
    if !is_off(host) {
        return Ok(());
    }
    let file = File::options().write(true).open(host.path(SETTING));
    file.and_then(|mut file| file.write_all(b"Y")).map_err(|error| {
        HostError::new(format!(
            "cannot set {SETTING}: {error}; boot with vfio_iommu_type1.allow_unsafe_interrupts=1"
        ))
    })
}
