//! oneAPI's Level Zero, as `ze_api.h` declares it.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use crate::catalog::{Outcome, RuntimeProbe, Step, Target};
use crate::common::library::{self, Library};

pub const PROBE: RuntimeProbe = RuntimeProbe {
    host_dirs: |host| library::host_copy(host, Vec::new(), &[LOADER, DRIVER]),
    run: |target, report| report(Step::Runtime, check_runtime(target)),
    runs_a_kernel: false,
};

const LOADER: &str = "libze_loader.so.1";
const DRIVER: &str = "libze_intel_gpu.so.1";

const INIT_GPU_ONLY: u32 = 1;
const TYPE_PCI_PROPERTIES: c_uint = 0x10008;

#[repr(C)]
struct PciProperties {
    structure_type: c_uint,
    next: *mut c_void,
    /// The domain, bus, device and function.
    address: [u32; 4],
    speed: [u64; 2],
}

type Handle = *mut c_void;
type Init = unsafe extern "C" fn(u32) -> c_uint;
type GetDrivers = unsafe extern "C" fn(*mut u32, *mut Handle) -> c_uint;
type GetDevices = unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> c_uint;
type GetPci = unsafe extern "C" fn(Handle, *mut PciProperties) -> c_uint;

fn check_runtime(target: &Target) -> Outcome {
    // The loader would report a driver that does not load as one that has no device.
    match Library::open(DRIVER).and_then(|_| Library::open(LOADER)).map(|loader| gpus(&loader)) {
        Ok(Ok(seen)) => target.is_alone_among("the host's Level Zero", &Vec::from_iter(seen)),
        Ok(Err(cause)) => Outcome::Failed(cause),
        // No pod depends on the host's copy.
        Err(cause) => Outcome::NotTried(format!("the host's {cause}")),
    }
}

fn check(function: &str, result: c_uint) -> Result<(), String> {
    match result {
        0 => Ok(()),
        0x7800_0001 => Err(format!("{function} gives ZE_RESULT_ERROR_UNINITIALIZED")),
        _ => Err(format!("{function} gives the error {result:#x}")),
    }
}

/// Asks for the count, and then for that many handles.
fn list(name: &str, get: impl Fn(*mut u32, *mut Handle) -> c_uint) -> Result<Vec<Handle>, String> {
    let mut count = 0;
    check(name, get(&raw mut count, null_mut()))?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        check(name, get(&raw mut count, handles.as_mut_ptr()))?;
    }
    handles.truncate(count as usize);
    Ok(handles)
}

/// The addresses of the GPUs that Level Zero sees. They are a set, because each tile of a GPU can
/// be a device of its own at the same address.
fn gpus(loader: &Library) -> Result<BTreeSet<String>, String> {
    let mut addresses = BTreeSet::new();
    // SAFETY: the types are the header's, `list` gives room for the count that it passes, and each
    // handle goes back to the library that gave it.
    unsafe {
        check("zeInit", loader.function::<Init>("zeInit")?(INIT_GPU_ONLY))?;
        let get_drivers = loader.function::<GetDrivers>("zeDriverGet")?;
        let get_devices = loader.function::<GetDevices>("zeDeviceGet")?;
        let get_pci = loader.function::<GetPci>("zeDevicePciGetPropertiesExt")?;
        for driver in list("zeDriverGet", |count, handles| get_drivers(count, handles))? {
            for gpu in list("zeDeviceGet", |count, handles| get_devices(driver, count, handles))? {
                let mut pci = PciProperties {
                    structure_type: TYPE_PCI_PROPERTIES,
                    next: null_mut(),
                    address: [0; 4],
                    speed: [0; 2],
                };
                check("zeDevicePciGetPropertiesExt", get_pci(gpu, &raw mut pci))?;
                let [domain, bus, device, function] = pci.address;
                addresses.insert(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"));
            }
        }
    }
    Ok(addresses)
}
