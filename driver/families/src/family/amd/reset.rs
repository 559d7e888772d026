//! Resets a GPU through debugfs. `amdgpu` resets a hung GPU by itself, so no fault asks for this.

use polydra_model::{Device, Host, HostError, Remedy, ResetSteps, ResetTarget, Resetting};

use super::driver::KERNEL_DRIVER;
use crate::common::bus;

pub struct Recovery;

impl Resetting for Recovery {
    /// The counts of errors outlast a reset, and start again only when the driver is loaded.
    fn remedy(&self, code: &str) -> Option<Remedy> {
        match code {
            "bad-page-unretired" => Some(Remedy::Replacement),
            _ => (code.starts_with("ras-") && code.ends_with("-ue")).then_some(Remedy::Reboot),
        }
    }

    /// The driver may choose a way of resetting that takes the whole XGMI hive.
    fn reaches_island(&self, _: &Device) -> bool {
        true
    }

    fn reset(
        &self,
        host: &Host,
        targets: &[ResetTarget],
        steps: &dyn ResetSteps,
    ) -> Result<(), HostError> {
        let address = targets.first().and_then(|target| target.address);
        let nodes = bus::function_at(host, address, &[KERNEL_DRIVER])?.drm_nodes();
        let card = nodes.iter().find_map(|name| name.strip_prefix("card"));
        let card = card.ok_or_else(|| HostError::new("amdgpu has not created its card node"))?;
        let file = format!("/sys/kernel/debug/dri/{card}/amdgpu_gpu_recover");
        if !host.path(&file).exists() {
            return Err(HostError::new(format!("the host has no {file}; mount debugfs")));
        }
        // Reading the file resets the GPU, and gives the driver's error number.
        match steps.read(&host.path(file))?.as_str() {
            "0" => Ok(()),
            result => Err(HostError::new(format!("amdgpu_gpu_recover gave {result:?}"))),
        }
    }
}
