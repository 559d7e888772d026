//! ROCm's runtime, as `hsa.h` and `hsa_ext_amd.h` declare it.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_uint, c_void};
use std::ptr::{null, null_mut};

use polydra_model::Host;
use polydra_model::host::entry_names;
use polydra_model::pci::Address;

use crate::catalog::{AllocationError, Outcome, RuntimeProbe, Step, Target};
use crate::common::library::{self, Library};

pub const PROBE: RuntimeProbe = RuntimeProbe {
    host_dirs: |host| library::host_copy(host, rocm_dirs(host), &[LIBRARY]),
    run: |target, report| report(Step::Runtime, check_runtime(target)),
    runs_a_kernel: false,
    allocate,
};

const LIBRARY: &str = "libhsa-runtime64.so.1";

const INFO_DEVICE: c_uint = 17;
const INFO_BDF: c_uint = 0xa006;
const INFO_DOMAIN: c_uint = 0xa00f;
const DEVICE_GPU: u32 = 1;
const POOL_SEGMENT: c_uint = 0;
const POOL_ALLOWS_ALLOCATION: c_uint = 5;
const SEGMENT_GLOBAL: u32 = 0;
const ERROR_OUT_OF_RESOURCES: Status = 0x1008;

/// An agent, which is a processor or a GPU, or one of an agent's pools of memory.
#[derive(Clone, Copy)]
#[repr(C)]
struct Handle(u64);

type Status = c_uint;
type Init = unsafe extern "C" fn() -> Status;
type Visit = unsafe extern "C" fn(Handle, *mut Vec<Handle>) -> Status;
type IterateAgents = unsafe extern "C" fn(Visit, *mut Vec<Handle>) -> Status;
type IteratePools = unsafe extern "C" fn(Handle, Visit, *mut Vec<Handle>) -> Status;
type GetInfo = unsafe extern "C" fn(Handle, c_uint, *mut u32) -> Status;
type Allocate = unsafe extern "C" fn(Handle, usize, u32, *mut *mut c_void) -> Status;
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
    match Library::open(LIBRARY).map(|library| Rocm(library).addresses(target.is_part)) {
        Ok(Ok(seen)) => target.is_alone_among("the host's ROCm", &seen),
        Ok(Err(cause)) => Outcome::Failed(cause),
        // No pod depends on the host's copy.
        Err(cause) => Outcome::NotTried(format!("the host's {cause}")),
    }
}

fn allocate(bytes: usize) -> Result<(), AllocationError> {
    const FUNCTION: &str = "hsa_amd_memory_pool_allocate";
    let (rocm, mut memory) = (Rocm(Library::open(LIBRARY)?), null_mut());
    let gpu = rocm.gpus()?.pop().ok_or_else(|| "the host's ROCm sees no device".to_owned())?;
    let pool = rocm.memory_of(gpu)?;
    // SAFETY: the type is the header's, and the pool is one that the runtime gave.
    let status = unsafe { rocm.0.function::<Allocate>(FUNCTION)?(pool, bytes, 0, &raw mut memory) };
    rocm.check(FUNCTION, status).map_err(match status {
        ERROR_OUT_OF_RESOURCES => AllocationError::OutOfMemory,
        _ => AllocationError::Other,
    })
}

unsafe extern "C" fn collect(handle: Handle, handles: *mut Vec<Handle>) -> Status {
    // SAFETY: the runtime hands back the pointer that it was given, during that call.
    unsafe { (*handles).push(handle) };
    0
}

struct Rocm(Library);

impl Rocm {
    fn check(&self, function: &str, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the type is the header's, and the function stores a static string.
        let text = unsafe {
            self.0.function::<Describe>("hsa_status_string")?(status, &raw mut text);
            library::text(text)
        };
        Err(format!("{function} gives {status:#x}: {}", text.unwrap_or_default()))
    }

    fn info(&self, function: &str, of: Handle, attribute: c_uint) -> Result<u32, String> {
        let mut value = 0;
        // SAFETY: the type is the header's, and no attribute that is asked for has over 32 bits.
        let status =
            unsafe { self.0.function::<GetInfo>(function)?(of, attribute, &raw mut value) };
        self.check(function, status).map(|()| value)
    }

    fn gpus(&self) -> Result<Vec<Handle>, String> {
        let (mut agents, mut gpus) = (Vec::new(), Vec::new());
        // SAFETY: the types are the header's.
        unsafe {
            self.check("hsa_init", self.0.function::<Init>("hsa_init")?())?;
            let iterate = self.0.function::<IterateAgents>("hsa_iterate_agents")?;
            self.check("hsa_iterate_agents", iterate(collect, &raw mut agents))?;
        }
        for agent in agents {
            if self.info("hsa_agent_get_info", agent, INFO_DEVICE)? == DEVICE_GPU {
                gpus.push(agent);
            }
        }
        Ok(gpus)
    }

    fn addresses(&self, are_parts: bool) -> Result<Vec<String>, String> {
        let address = |gpu| {
            let info = |attribute| self.info("hsa_agent_get_info", gpu, attribute);
            let [slot, bus, ..] = info(INFO_BDF)?.to_le_bytes();
            // The kernel puts a partition's index where the function's number would be.
            let function = if are_parts { 0 } else { slot & 7 };
            Ok(Address { domain: info(INFO_DOMAIN)?, bus, device: slot >> 3, function }.to_string())
        };
        self.gpus()?.into_iter().map(address).collect()
    }

    /// The pool of the GPU's own memory.
    fn memory_of(&self, gpu: Handle) -> Result<Handle, String> {
        const FUNCTION: &str = "hsa_amd_agent_iterate_memory_pools";
        let mut pools = Vec::new();
        // SAFETY: the type is the header's, and the agent is one that the runtime gave.
        let status =
            unsafe { self.0.function::<IteratePools>(FUNCTION)?(gpu, collect, &raw mut pools) };
        self.check(FUNCTION, status)?;
        for pool in pools {
            let info = |attribute| self.info("hsa_amd_memory_pool_get_info", pool, attribute);
            if info(POOL_SEGMENT)? == SEGMENT_GLOBAL && info(POOL_ALLOWS_ALLOCATION)? != 0 {
                return Ok(pool);
            }
        }
        Err("the host's ROCm has no pool of memory on the device".into())
    }
}
