//! ROCm's runtime, as `hsa.h` and `hsa_ext_amd.h` declare it.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_uint};
use std::ptr::null;

use polydra_model::Host;
use polydra_model::host::entry_names;
use polydra_model::pci::Address;

use crate::catalog::{Outcome, RuntimeProbe, Step, Target};
use crate::common::library::{self, Library};

pub const PROBE: RuntimeProbe = RuntimeProbe {
    host_dirs: |host| library::host_copy(host, rocm_dirs(host), &[LIBRARY]),
    run: |target, report| report(Step::Runtime, check_runtime(target)),
    runs_a_kernel: false,
};

const LIBRARY: &str = "libhsa-runtime64.so.1";

const INFO_DEVICE: c_uint = 17;
const INFO_BDF: c_uint = 0xa006;
const INFO_DOMAIN: c_uint = 0xa00f;
const DEVICE_GPU: u32 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Agent(u64);

type Status = c_uint;
type Init = unsafe extern "C" fn() -> Status;
type Visit = unsafe extern "C" fn(Agent, *mut Vec<Agent>) -> Status;
type Iterate = unsafe extern "C" fn(Visit, *mut Vec<Agent>) -> Status;
type GetInfo = unsafe extern "C" fn(Agent, c_uint, *mut u32) -> Status;
type Describe = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;

/// Where AMD's packages put ROCm and the libraries that it needs.
fn rocm_dirs(host: &Host) -> Vec<String> {
    let mut versions = entry_names(&host.path("/opt"));
    versions.retain(|name| name.starts_with("rocm-"));
    let mut dirs = vec!["/opt/rocm/lib".to_owned()];
    dirs.extend(versions.iter().map(|name| format!("/opt/{name}/lib")));
    dirs.extend(library::dirs_under("/opt/amdgpu"));
    dirs
}

fn check_runtime(target: &Target) -> Outcome {
    match Library::open(LIBRARY).map(|library| gpus(&library, target.is_part)) {
        Ok(Ok(seen)) => target.is_alone_among("the host's ROCm", &seen),
        Ok(Err(cause)) => Outcome::Failed(cause),
        // No pod depends on the host's copy.
        Err(cause) => Outcome::NotTried(format!("the host's {cause}")),
    }
}

unsafe extern "C" fn collect(agent: Agent, agents: *mut Vec<Agent>) -> Status {
    // SAFETY: the runtime hands back the pointer that `gpus` gave it, during that call.
    unsafe { (*agents).push(agent) };
    0
}

fn gpus(library: &Library, are_parts: bool) -> Result<Vec<String>, String> {
    let check = |function: &str, status: Status| {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the type is the header's, and the function stores a static string.
        let text = unsafe {
            library.function::<Describe>("hsa_status_string")?(status, &raw mut text);
            library::text(text)
        };
        Err(format!("{function} gives {status:#x}: {}", text.unwrap_or_default()))
    };
    let mut agents = Vec::new();
    // SAFETY: the types are the header's.
    let get_info = unsafe {
        check("hsa_init", library.function::<Init>("hsa_init")?())?;
        let iterate = library.function::<Iterate>("hsa_iterate_agents")?;
        check("hsa_iterate_agents", iterate(collect, &raw mut agents))?;
        library.function::<GetInfo>("hsa_agent_get_info")?
    };
    let mut addresses = Vec::new();
    for agent in agents {
        let info = |attribute| {
            let mut value = 0;
            // SAFETY: each attribute that is asked for here is of 32 bits.
            let status = unsafe { get_info(agent, attribute, &raw mut value) };
            check("hsa_agent_get_info", status).map(|()| value)
        };
        if info(INFO_DEVICE)? == DEVICE_GPU {
            let [slot, bus, ..] = info(INFO_BDF)?.to_le_bytes();
            // The kernel puts a partition's index where the function's number would be.
            let function = if are_parts { 0 } else { slot & 7 };
            let address = Address { domain: info(INFO_DOMAIN)?, bus, device: slot >> 3, function };
            addresses.push(address.to_string());
        }
    }
    Ok(addresses)
}
