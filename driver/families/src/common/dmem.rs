//! Limits on a GPU's memory by the kernel's `dmem` cgroup controller.
//!
//! A DRM driver registers each region of a GPU's memory under the key `drm/ADDRESS/NAME`. Each of
//! the controller's files has a line of `KEY BYTES` for each region.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use polydra_model::host::{fact, field, read_fact};
use polydra_model::{Cgroup, Device, Host, HostError, MemoryLimits, MemoryUse};
use rustix::fs::OFlags;

pub const CONTROLLER: &str = "dmem";
const NO_LIMIT: &str = "max";

/// The keys of the device's regions. There are none unless the kernel and the driver have `dmem`.
fn regions(host: &Host, device: &Device) -> Vec<String> {
    let capacity = Cgroup::root(host).and_then(|root| fact(&root.dir().join("dmem.capacity")));
    let (Some(address), Some(capacity)) = (device.address, capacity) else { return Vec::new() };
    let prefix = format!("drm/{address}/vram");
    let keys = capacity.lines().filter_map(|line| line.split(' ').next());
    keys.filter(|key| key.starts_with(&prefix)).map(str::to_owned).collect()
}

/// Whether the controller can limit the memory at the device's PCI address, in a way that a
/// container cannot undo.
pub fn can_limit(host: &Host, device: &Device) -> bool {
    !regions(host, device).is_empty() && !Cgroup::is_open_to_containers(host)
}

fn required_regions(host: &Host, device: &Device) -> Result<Vec<String>, HostError> {
    let regions = Some(regions(host, device)).filter(|regions| !regions.is_empty());
    regions.ok_or_else(|| HostError::new("dmem.capacity no longer lists its memory"))
}

pub struct Dmem;

impl MemoryLimits for Dmem {
    /// A GPU with several tiles has a region for each, and each gets an equal part of the limit.
    fn set(
        &self,
        host: &Host,
        device: &Device,
        cgroup: &Cgroup,
        bytes: Option<u64>,
    ) -> Result<(), HostError> {
        let regions = required_regions(host, device)?;
        let of_each = bytes.map(|bytes| (bytes / regions.len() as u64).to_string());
        let write = || -> io::Result<()> {
            cgroup.enable(CONTROLLER)?;
            // Without this flag, a limit below the cgroup's use waits until buffers are evicted.
            let mut options = File::options();
            options.append(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
            let mut max = options.open(cgroup.dir().join("dmem.max"))?;
            let value = of_each.as_deref().unwrap_or(NO_LIMIT);
            regions.iter().try_for_each(|key| max.write_all(format!("{key} {value}\n").as_bytes()))
        };
        write().map_err(|cause| HostError::new(format!("cannot write dmem.max: {cause}")))
    }

    fn read(&self, host: &Host, device: &Device, cgroup: &Cgroup) -> Result<MemoryUse, HostError> {
        let regions = required_regions(host, device)?;
        let sum = |file: &str| {
            let text = read_fact(&cgroup.dir().join(file))
                .map_err(|cause| HostError::new(format!("cannot read {file}: {cause}")))?;
            let add = |sum: u64, key: &String| {
                sum.checked_add(field(text.as_deref()?, key, ' ')?.parse().ok()?)
            };
            Ok(regions.iter().try_fold(0, add))
        };
        Ok(MemoryUse { limit: sum("dmem.max")?, used: sum("dmem.current")? })
    }
}
