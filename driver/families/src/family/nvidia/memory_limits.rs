//! Limits on how much of a GPU's memory a cgroup may have, which driver 615 and later enforce.

use std::collections::BTreeMap;
use std::time::Duration;

use polydra_model::pci::Address;
use polydra_model::{Cgroup, Device, Discovery, Host, HostError, Kind, MemoryUse, Problem};

use super::nvml::{Call, Client};
use crate::common::{Shared, dmem};

/// A container waits for these calls, and its hook gives up after 12 seconds.
const TIMEOUT: Duration = Duration::from_secs(3);
const TRIAL_CGROUP: &str = "/polydra-trial";
const TRIAL_BYTES: u64 = 64 << 20;

/// Whether each GPU took a limit, by its address and the driver's version.
#[derive(Default)]
pub struct Trials(Shared<BTreeMap<(Option<Address>, String), bool>>);

impl Trials {
    /// Says which GPUs can have their memory limited, given an NVML that has the calls.
    ///
    /// The feature can be off in the kernel module, and NVML answers a query in the same way for
    /// that as for a cgroup with no limit. So if `may_try` is set, each GPU is given a limit once,
    /// on an empty cgroup.
    pub fn examine(&self, nvml: &Client, host: &Host, found: &mut Discovery, may_try: bool) {
        if Cgroup::root(host).is_none() {
            return;
        }
        let is_whole_board = |device: &&mut Device| {
            device.kind == Kind::Gpu && device.partition.is_empty() && !device.only_in_parts
        };
        for device in found.devices.iter_mut().filter(is_whole_board) {
            let key = (device.address, device.driver_version.clone());
            let known = self.0.lock().get(&key).copied();
            if known.is_some() || !may_try || device.fault.is_some() {
                device.can_limit_memory = known.unwrap_or(!may_try);
                continue;
            }
            match try_a_limit(nvml, host, device) {
                Ok(can) => {
                    self.0.lock().insert(key, can);
                    device.can_limit_memory = can;
                }
                Err(cause) => found.problems.push(Problem::of_device(
                    device,
                    format!("its shares get no limit on memory, since a trial failed: {cause}"),
                )),
            }
        }
    }
}

fn try_a_limit(nvml: &Client, host: &Host, device: &Device) -> Result<bool, HostError> {
    let Some(cgroup) = Cgroup::named(host, TRIAL_CGROUP) else { return Ok(false) };
    let trial = cgroup.while_it_exists(|| {
        Ok(set(nvml, device, &cgroup, Some(TRIAL_BYTES))? && set(nvml, device, &cgroup, None)?)
    });
    trial.map_err(|cause| HostError::new(format!("cannot use cgroup {TRIAL_CGROUP}: {cause}")))?
}

/// Sets or removes a limit. Returns `false` if the driver has no limits for this GPU.
pub fn set(
    nvml: &Client,
    device: &Device,
    cgroup: &Cgroup,
    bytes: Option<u64>,
) -> Result<bool, HostError> {
    // Where the kernel has this controller, the driver keeps its accounts there.
    (cgroup.enable(dmem::CONTROLLER))
        .map_err(|cause| HostError::new(format!("cannot turn on the dmem controller: {cause}")))?;
    call(nvml, device, Call::SetMemoryLimit { cgroup: cgroup.dir().into(), bytes })
}

pub fn read(nvml: &Client, device: &Device, cgroup: &Cgroup) -> Result<MemoryUse, HostError> {
    call(nvml, device, Call::ReadMemoryLimit { cgroup: cgroup.dir().into() })
}

fn call<T: serde::de::DeserializeOwned>(
    nvml: &Client,
    device: &Device,
    call: Call,
) -> Result<T, HostError> {
    let address = device.address.ok_or_else(|| HostError::new("it has no PCI address"))?;
    nvml.call(address, call, TIMEOUT).map_err(|cause| HostError::new(cause.to_string()))
}
