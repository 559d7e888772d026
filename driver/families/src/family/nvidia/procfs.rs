//! What the kernel module says of itself, which is current even when NVML's answer is not.

use polydra_model::host::{fact, field, read_fact};
use polydra_model::pci::Address;
use polydra_model::{Host, HostError};

const VERSION: &str = "/proc/driver/nvidia/version";
const GPUS: &str = "/proc/driver/nvidia/gpus";
pub const PARAMETERS: &str = "/proc/driver/nvidia/params";

/// The kernel's list of the drivers that have device numbers.
pub fn drivers(host: &Host) -> String {
    fact(&host.path("/proc/devices")).unwrap_or_default()
}

/// The major number of a driver in that list.
pub fn major(drivers: &str, name: &str) -> Option<u32> {
    drivers.lines().find_map(|line| line.strip_suffix(name)?.strip_suffix(' ')?.trim().parse().ok())
}

pub fn driver_is_loaded(host: &Host) -> bool {
    // Device nodes outlive the module, so they count only where procfs cannot tell.
    host.path(VERSION).exists()
        || (!polydra_model::pci::has_bus(host) && host.path("/dev/nvidiactl").exists())
}

pub fn driver_version(host: &Host) -> Option<String> {
    version_in(&fact(&host.path(VERSION))?).map(str::to_owned)
}

fn version_in(text: &str) -> Option<&str> {
    text.lines().next()?.split_whitespace().find(|word| is_version(word))
}

pub fn is_version(word: &str) -> bool {
    word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok())
}

/// The minor number of the GPU at `address`, provided that it is still the one called `id`.
pub fn minor(host: &Host, address: Address, id: &str) -> Result<Option<u32>, HostError> {
    if !host.path(GPUS).is_dir() {
        return Ok(None);
    }
    let path = format!("{GPUS}/{address}/information");
    let information = read_fact(&host.path(&path))
        .map_err(|cause| HostError::new(format!("cannot read {path}: {cause}")))?
        .ok_or_else(|| HostError::new("the nvidia driver no longer lists it"))?;
    // The UUID is all question marks until the GPU is first opened.
    let uuid = field(&information, "GPU UUID", ':').filter(|uuid| !uuid.contains('?'));
    if let Some(uuid) = uuid.filter(|uuid| id.starts_with("GPU-") && *uuid != id) {
        return Err(HostError::new(format!("its slot now holds {uuid}, not {id}")));
    }
    Ok(field(&information, "Device Minor", ':').and_then(|minor| minor.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::version_in;

    #[test]
    fn reads_the_version_of_both_kernel_modules() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.163.01  Tue Apr  8 \
                      12:41:17 UTC 2025\nGCC version:  gcc version 12.2.0";
        let open =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.124  Release Build";
        assert_eq!(
            [closed, open, "\nGCC 12.2.0"].map(version_in),
            [Some("550.163.01"), Some("570.124"), None]
        );
    }
}
