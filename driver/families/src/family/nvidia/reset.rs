//! Which faults need a reset, by NVIDIA's XID catalogue and the driver's recovery action, and the
//! reset itself.

use polydra_model::{Device, Host, HostError, Remedy, ResetSteps, ResetTarget, Resetting};

use super::mig::placement::is_ours;
use super::{Nvidia, smi};
use crate::common::comma_list;

const XIDS_FOR_A_RESET: [u64; 14] =
    [46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158];
/// The first compute capability, times ten, whose GPUs can be reset apart from their NVLink peers.
const AMPERE: u32 = 80;

impl Resetting for Nvidia {
    fn remedy(&self, code: &str) -> Option<Remedy> {
        let xid = code.strip_prefix("xid-").and_then(|number| number.parse().ok());
        match code {
            _ if xid.is_some_and(|xid| XIDS_FOR_A_RESET.contains(&xid)) => Some(Remedy::Reset),
            "reset-required" | "row-remap-pending" | "page-retirement-pending" => {
                Some(Remedy::Reset)
            }
            "recovery-action-1" | "recovery-action-4" => Some(Remedy::Reset),
            // Action 6 asks for a reset of the PCIe bus, which may have other devices on it.
            "recovery-action-2" | "recovery-action-6" | "recovery-action-7" => Some(Remedy::Reboot),
            "xid-79" | "gpu-lost" => Some(Remedy::Reboot),
            "row-remap-failed" => Some(Remedy::Replacement),
            _ => None,
        }
    }

    fn reaches_island(&self, device: &Device) -> bool {
        let capability = device.architecture.strip_prefix("sm_");
        capability.and_then(|number| number.parse().ok()).is_some_and(|number: u32| number < AMPERE)
    }

    fn destroys(&self, partition: &Device) -> bool {
        !is_ours(&partition.name)
    }

    /// `nvidia-smi` also refuses a list that lacks a peer which must be reset with the others.
    fn spares_open_devices(&self) -> bool {
        true
    }

    fn reset(
        &self,
        host: &Host,
        targets: &[ResetTarget],
        steps: &dyn ResetSteps,
    ) -> Result<(), HostError> {
        let addresses: Option<Vec<_>> = targets.iter().map(|target| target.address).collect();
        let addresses = addresses.ok_or_else(|| HostError::new("it is not on the PCI bus"))?;
        let mut command = smi::command(host, &self.install(host)?)?;
        command.args(["--gpu-reset", "-i", &comma_list(addresses)]);
        steps.run(command)
    }
}
