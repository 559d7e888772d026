//! Limits on how much of a GPU's memory a cgroup may have, which driver 615 and later enforce.

use std::collections::BTreeSet;
use std::time::Duration;

use polydra_model::host::fact;
use polydra_model::pci::Address;
use polydra_model::{Cgroup, Device, Discovery, Host, HostError, Kind, MemoryUse, Problem};

use super::nvml::{Call, Client, Failure};
use crate::common::{Shared, dmem};

/// A container waits for these calls, and its hook gives up after 12 seconds.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The driver keeps its accounts in `dmem` if the kernel has that. Otherwise it keeps its own, and
/// charges a process to the nearest cgroup that has `misc`.
const CONTROLLERS: [&str; 2] = [dmem::CONTROLLER, "misc"];
const TRIAL_CGROUP: &str = "/polydra-trial";
const TRIAL_BYTES: u64 = 64 << 20;

/// The GPUs that have taken a limit, each by its address and the driver's version.
#[derive(Default)]
pub struct Trials(Shared<BTreeSet<(Option<Address>, String)>>);

impl Trials {
    /// Says which GPUs can have their memory limited, given an NVML that has the calls.
    ///
    /// The feature can be off in the kernel module, and NVML answers a query in the same way for
    /// that as for a cgroup with no limit. So if `may_try` is set, each GPU is given a limit on an
    /// empty cgroup, until it has taken one.
    pub fn examine(&self, nvml: &Client, host: &Host, found: &mut Discovery, may_try: bool) {
        if !can_find_cgroups(host) {
            return;
        }
        let is_whole_board = |device: &&mut Device| {
            device.kind == Kind::Gpu && device.partition.is_empty() && !device.only_in_parts
        };
        for device in found.devices.iter_mut().filter(is_whole_board) {
            let key = (device.address, device.driver_version.clone());
            if !may_try || device.fault.is_some() || self.0.lock().contains(&key) {
                device.can_limit_memory = true;
                continue;
            }
            device.can_limit_memory = match try_a_limit(nvml, host, device) {
                Ok(true) => {
                    self.0.lock().insert(key);
                    true
                }
                Ok(false) => false,
                // Claims may have been allocated for the limit before this agent started. Each of
                // their containers finds out for itself, and does not start without its limit.
                Err(Failure::Unanswered(_)) => true,
                Err(cause) => {
                    let message = "its shares get no limit on memory, since a trial failed";
                    found.problems.push(Problem::of_device(device, format!("{message}: {cause}")));
                    false
                }
            };
        }
    }
}

/// Whether the driver can tell containers' cgroups apart, and keep their limits from them.
///
/// If the kernel has `misc` and the hierarchy lacks it, as it may on a node that is itself a
/// container, the driver accepts a limit and never applies it. With neither controller in the
/// kernel it refuses limits, which the trial finds.
fn can_find_cgroups(host: &Host) -> bool {
    let Some(root) = Cgroup::root(host) else { return false };
    if root.can_have(dmem::CONTROLLER) {
        return !Cgroup::is_open_to_containers(host);
    }
    let in_kernel = fact(&host.path("/proc/cgroups")).unwrap_or_default();
    root.can_have("misc") || !in_kernel.lines().any(|line| line.starts_with("misc\t"))
}

fn try_a_limit(nvml: &Client, host: &Host, device: &Device) -> Result<bool, Failure> {
    let Some(cgroup) = Cgroup::named(host, TRIAL_CGROUP) else { return Ok(false) };
    let trial = cgroup.while_it_exists(|| {
        Ok(try_set(nvml, device, &cgroup, Some(TRIAL_BYTES))?
            && try_set(nvml, device, &cgroup, None)?)
    });
    trial.map_err(|cause| Failure::Refused(format!("cannot use cgroup {TRIAL_CGROUP}: {cause}")))?
}

pub fn set(
    nvml: &Client,
    device: &Device,
    cgroup: &Cgroup,
    bytes: Option<u64>,
) -> Result<(), HostError> {
    if bytes.is_some() {
        // Otherwise the driver drops the GPU's limits whenever no process has the GPU open, as may
        // happen while the agent restarts.
        call::<()>(nvml, device, Call::Persist)
            .map_err(|cause| HostError::new(format!("cannot turn on persistence mode: {cause}")))?;
    }
    let is_set = try_set(nvml, device, cgroup, bytes).map_err(of_host)?;
    is_set.then_some(()).ok_or_else(|| HostError::new("its driver no longer has such limits"))
}

/// Sets or removes a limit. Returns `false` if the driver has no limits for this GPU.
fn try_set(
    nvml: &Client,
    device: &Device,
    cgroup: &Cgroup,
    bytes: Option<u64>,
) -> Result<bool, Failure> {
    for controller in CONTROLLERS {
        cgroup.enable(controller).map_err(|cause| {
            Failure::Refused(format!("cannot turn on the {controller} controller: {cause}"))
        })?;
    }
    call(nvml, device, Call::SetMemoryLimit { cgroup: cgroup.dir().into(), bytes })
}

pub fn read(nvml: &Client, device: &Device, cgroup: &Cgroup) -> Result<MemoryUse, HostError> {
    call(nvml, device, Call::ReadMemoryLimit { cgroup: cgroup.dir().into() }).map_err(of_host)
}

fn call<T: serde::de::DeserializeOwned>(
    nvml: &Client,
    device: &Device,
    call: Call,
) -> Result<T, Failure> {
    let address = device.address.ok_or_else(|| Failure::Refused("it has no PCI address".into()))?;
    nvml.call(address, call, TIMEOUT)
}

fn of_host(failure: Failure) -> HostError {
    HostError::new(failure.to_string())
}
