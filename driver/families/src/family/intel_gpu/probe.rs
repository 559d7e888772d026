//! oneAPI's Level Zero, as `ze_api.h` declares it.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use crate::catalog::{AllocationError, Outcome, RuntimeProbe, Step, Target};
use crate::common::library::{self, Library};

pub const PROBE: RuntimeProbe = RuntimeProbe {
    host_dirs: |host| library::host_copy(host, Vec::new(), &[LOADER, DRIVER]),
    run: |target, report| report(Step::Runtime, check_runtime(target)),
    runs_a_kernel: false,
    allocate,
};

const LOADER: &str = "libze_loader.so.1";
const DRIVER: &str = "libze_intel_gpu.so.1";

const INIT_GPU_ONLY: u32 = 1;
const TYPE_PCI_PROPERTIES: c_uint = 0x10008;
const TYPE_CONTEXT: c_uint = 0xd;
const TYPE_DEVICE_MEMORY: c_uint = 0x15;
const ERROR_OUT_OF_DEVICE_MEMORY: c_uint = 0x7000_0003;

/// Describes an allocation on a device. The description of a context is its first three fields.
#[repr(C)]
struct Description {
    structure_type: c_uint,
    next: *mut c_void,
    flags: u32,
    ordinal: u32,
}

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
type CreateContext = unsafe extern "C" fn(Handle, &Description, *mut Handle) -> c_uint;
type Allocate =
    unsafe extern "C" fn(Handle, &Description, usize, usize, Handle, *mut Handle) -> c_uint;
type MakeResident = unsafe extern "C" fn(Handle, Handle, Handle, usize) -> c_uint;

fn check_runtime(target: &Target) -> Outcome {
    // The loader would report a driver that does not load as one that has no device.
    match Library::open(DRIVER).and_then(|_| Library::open(LOADER)).map(|loader| addresses(&loader))
    {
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

/// Each GPU that Level Zero sees, after its driver.
fn gpus(loader: &Library) -> Result<Vec<(Handle, Handle)>, String> {
    let mut gpus = Vec::new();
    // SAFETY: the types are the header's, `list` gives room for the count that it passes, and each
    // handle goes back to the library that gave it.
    unsafe {
        check("zeInit", loader.function::<Init>("zeInit")?(INIT_GPU_ONLY))?;
        let get_drivers = loader.function::<GetDrivers>("zeDriverGet")?;
        let get_devices = loader.function::<GetDevices>("zeDeviceGet")?;
        for driver in list("zeDriverGet", |count, handles| get_drivers(count, handles))? {
            let devices =
                list("zeDeviceGet", |count, handles| get_devices(driver, count, handles))?;
            gpus.extend(devices.into_iter().map(|gpu| (driver, gpu)));
        }
    }
    Ok(gpus)
}

/// The addresses of those GPUs. They are a set, because each tile of a GPU can be a device of its
/// own at the same address.
fn addresses(loader: &Library) -> Result<BTreeSet<String>, String> {
    const FUNCTION: &str = "zeDevicePciGetPropertiesExt";
    let address = |(_, gpu)| {
        let mut pci = PciProperties {
            structure_type: TYPE_PCI_PROPERTIES,
            next: null_mut(),
            address: [0; 4],
            speed: [0; 2],
        };
        // SAFETY: the type is the header's, and the handle is one that the library gave.
        check(FUNCTION, unsafe { loader.function::<GetPci>(FUNCTION)?(gpu, &raw mut pci) })?;
        let [domain, bus, device, function] = pci.address;
        Ok(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
    };
    gpus(loader)?.into_iter().map(address).collect()
}

/// The memory is also made resident, because the driver may otherwise not take it until it is used.
fn allocate(bytes: usize) -> Result<(), AllocationError> {
    let loader = Library::open(LOADER)?;
    let no_device = || "the host's Level Zero sees no device".to_owned();
    let (driver, gpu) = gpus(&loader)?.pop().ok_or_else(no_device)?;
    let check_room = |function, result| {
        check(function, result).map_err(match result {
            ERROR_OUT_OF_DEVICE_MEMORY => AllocationError::OutOfMemory,
            _ => AllocationError::Other,
        })
    };
    let [of_context, of_memory] = [TYPE_CONTEXT, TYPE_DEVICE_MEMORY].map(|structure_type| {
        Description { structure_type, next: null_mut(), flags: 0, ordinal: 0 }
    });
    let (mut context, mut memory) = (null_mut(), null_mut());
    // SAFETY: the types are the header's, and each handle goes back to the library that gave it.
    unsafe {
        let create = loader.function::<CreateContext>("zeContextCreate")?;
        let allocate = loader.function::<Allocate>("zeMemAllocDevice")?;
        let make_resident = loader.function::<MakeResident>("zeContextMakeMemoryResident")?;
        check("zeContextCreate", create(driver, &of_context, &raw mut context))?;
        check_room(
            "zeMemAllocDevice",
            allocate(context, &of_memory, bytes, 0, gpu, &raw mut memory),
        )?;
        check_room("zeContextMakeMemoryResident", make_resident(context, gpu, memory, bytes))
    }
}
