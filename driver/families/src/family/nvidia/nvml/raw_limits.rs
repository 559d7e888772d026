//! NVML's limits on a cgroup's memory. They came with driver 615, after `nvml-wrapper`'s list of
//! functions, so they are loaded by name.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use libloading::Library;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use polydra_model::MemoryUse;

const SET: &[u8] = b"nvmlDeviceSetMemoryLimits_v1";
const GET: &[u8] = b"nvmlDeviceGetMemoryLimits_v1";
const NO_LIMIT: u64 = u64::MAX;

static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();

/// The structure of the call that reads. That of the call that sets is its first three fields.
#[repr(C)]
struct Limits {
    cgroup: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

type Function = unsafe extern "C" fn(*mut c_void, *mut Limits) -> c_uint;

/// Looks the calls up in the NVML that this process has loaded, and returns whether it has them.
pub fn load(library: &OsStr) -> bool {
    // SAFETY: the library is loaded already, so this runs none of its code.
    LIBRARY.get_or_init(|| unsafe { Library::new(library) }.ok());
    function(SET).is_some() && function(GET).is_some()
}

fn function(name: &[u8]) -> Option<Function> {
    // SAFETY: both functions have this type in `nvml.h`, and the library is never unloaded.
    unsafe { LIBRARY.get()?.as_ref()?.get::<Function>(name) }.ok().map(|symbol| *symbol)
}

fn call(name: &[u8], gpu: &Device, cgroup: &Path, hard: u64) -> Result<(u64, u64), NvmlError> {
    let function = function(name).ok_or(NvmlError::FunctionNotFound)?;
    let cgroup = CString::new(cgroup.as_os_str().as_bytes())?;
    // The driver adds a soft limit to every ancestor, and leaves it there when the cgroup goes.
    let mut limits = Limits { cgroup: cgroup.as_ptr(), soft: 0, hard, used: 0 };
    // SAFETY: the handle is live, and the structure and its string outlast the call.
    nvml_try(unsafe { function(gpu.handle().cast(), &raw mut limits) })?;
    Ok((limits.hard, limits.used))
}

/// Sets or removes a limit. Returns `false` if the driver has no limits for this GPU.
pub fn set(gpu: &Device, cgroup: &Path, bytes: Option<u64>) -> Result<bool, NvmlError> {
    match call(SET, gpu, cgroup, bytes.unwrap_or(NO_LIMIT)) {
        Err(NvmlError::NotSupported | NvmlError::FunctionNotFound) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

pub fn read(gpu: &Device, cgroup: &Path) -> Result<MemoryUse, NvmlError> {
    match call(GET, gpu, cgroup, NO_LIMIT) {
        Ok((hard, used)) => {
            Ok(MemoryUse { limit: Some(hard).filter(|hard| *hard != NO_LIMIT), used: Some(used) })
        }
        // The driver answers in either way for a cgroup that has no limit.
        Err(NvmlError::NotFound | NvmlError::NotSupported) => Ok(MemoryUse::default()),
        Err(error) => Err(error),
    }
}

pub fn persist(mut gpu: Device) -> Result<(), NvmlError> {
    if gpu.is_in_persistent_mode()? { Ok(()) } else { gpu.set_persistent(true) }
}
