//! CUDA's driver API, as `cuda.h` declares it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use polydra_model::pci::Address;

use crate::catalog::{AllocationError, Outcome, Report, RuntimeProbe, Step, Target};
use crate::common::library::{self, Library};

/// A container gets CUDA's driver with its device, so the probe needs nothing more of the host.
pub const PROBE: RuntimeProbe =
    RuntimeProbe { host_dirs: |_| Ok(Vec::new()), run, runs_a_kernel: true, allocate };

const LIBRARY: &str = "libcuda.so.1";
const ERROR_OUT_OF_MEMORY: c_int = 2;
const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");
const BLOCKS: u32 = 16;
const THREADS: u32 = 256;
const FACTOR: u32 = 0x9e37_79b1;

type Handle = *mut c_void;
type DevicePointer = u64;

struct Cuda(Library);

/// Calls a function of the driver with arguments of these types, and names it and its error.
macro_rules! call {
    ($cuda:expr, $name:expr $(, $argument:expr => $type:ty)*) => {{
        let function = $cuda.0.function::<unsafe extern "C" fn($($type),*) -> c_int>($name);
        function.and_then(|function| $cuda.check($name, function($($argument),*)))
    }};
}

fn run(target: &Target, report: Report<'_>) {
    let started = Library::open(LIBRARY).map(Cuda).and_then(|cuda| {
        let device = cuda.only_device()?;
        Ok((cuda.identify(device, target)?, cuda, device))
    });
    match started {
        Ok((proof, cuda, device)) => {
            report(Step::Runtime, Outcome::Passed(proof));
            report(
                Step::Kernel,
                cuda.compute(device).map_or_else(Outcome::Failed, Outcome::Passed),
            );
        }
        Err(cause) => report(Step::Runtime, Outcome::Failed(cause)),
    }
}

fn allocate(bytes: usize) -> Result<(), AllocationError> {
    type Allocate = unsafe extern "C" fn(*mut DevicePointer, usize) -> c_int;
    let (cuda, mut memory) = (Cuda(Library::open(LIBRARY)?), 0);
    cuda.enter(cuda.only_device()?)?;
    // SAFETY: the type is the header's, and the pointer is to a live integer.
    let code = unsafe { cuda.0.function::<Allocate>("cuMemAlloc_v2")?(&raw mut memory, bytes) };
    cuda.check("cuMemAlloc_v2", code).map_err(match code {
        ERROR_OUT_OF_MEMORY => AllocationError::OutOfMemory,
        _ => AllocationError::Other,
    })
}

impl Cuda {
    fn check(&self, function: &str, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        let describe = |name| {
            type Describe = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
            let mut text = null();
            // SAFETY: both functions have this type, and store a static string or null.
            unsafe {
                self.0.function::<Describe>(name).ok()?(code, &raw mut text);
                library::text(text)
            }
        };
        let name = describe("cuGetErrorName").unwrap_or_else(|| "an unknown error".into());
        let meaning = describe("cuGetErrorString").map(|text| format!(": {text}"));
        Err(format!("{function} gives {name} ({code}){}", meaning.unwrap_or_default()))
    }

    fn only_device(&self) -> Result<c_int, String> {
        let (mut count, mut device) = (0, 0);
        // SAFETY: the types are the header's, and the pointers are to live integers.
        unsafe {
            call!(self, "cuInit", 0 => c_uint)?;
            call!(self, "cuDeviceGetCount", &raw mut count => *mut c_int)?;
            if count != 1 {
                return Err(format!("CUDA sees {count} devices, and should see one"));
            }
            call!(self, "cuDeviceGet", &raw mut device => *mut c_int, 0 => c_int)?;
        }
        Ok(device)
    }

    /// Checks that CUDA's device is the target, by its UUID if the target has one, or else by its
    /// address.
    fn identify(&self, device: c_int, target: &Target) -> Result<String, String> {
        if let Some(expected) = uuid_in(&target.id) {
            let seen = self.uuid(device)?;
            return if seen == expected {
                Ok(format!("CUDA sees one device, {}", target.id))
            } else {
                Err(format!("CUDA sees the device with UUID {seen:032x}, and not {}", target.id))
            };
        }
        let Some(expected) = &target.address else { return Ok("CUDA sees one device".into()) };
        let seen = self.address(device)?;
        if seen == *expected {
            Ok(format!("CUDA sees one device, on the GPU at {seen}"))
        } else {
            Err(format!("CUDA sees the GPU at {seen}, and not that at {expected}"))
        }
    }

    fn uuid(&self, device: c_int) -> Result<u128, String> {
        let mut uuid = [0; 16];
        // SAFETY: the type is the header's, in which a `CUuuid` is 16 bytes.
        unsafe {
            // The first version gives a MIG instance its GPU's UUID. Drivers before 470 have no
            // other.
            let has_second = self.0.function::<Handle>("cuDeviceGetUuid_v2").is_ok();
            let name = if has_second { "cuDeviceGetUuid_v2" } else { "cuDeviceGetUuid" };
            call!(self, name, &raw mut uuid => *mut [u8; 16], device => c_int)?;
        }
        Ok(u128::from_be_bytes(uuid))
    }

    fn address(&self, device: c_int) -> Result<String, String> {
        let mut text = [0; 32];
        // SAFETY: the type is the header's, and the length is within the buffer.
        unsafe {
            call!(self, "cuDeviceGetPCIBusId", 
                text.as_mut_ptr() => *mut u8, 31 => c_int, device => c_int)?;
        }
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let address = text.parse::<Address>().map_err(|cause| cause.to_string())?;
        Ok(address.to_string())
    }

    /// Makes the device's primary context that of this thread.
    fn enter(&self, device: c_int) -> Result<(), String> {
        let mut context = null_mut();
        // SAFETY: the types are the header's, and the context goes back to the driver that gave it.
        unsafe {
            call!(self, "cuDevicePrimaryCtxRetain",
                &raw mut context => *mut Handle, device => c_int)?;
            call!(self, "cuCtxSetCurrent", context => Handle)
        }
    }

    /// Runs the kernel and checks its result. It frees nothing, because the process ends next.
    fn compute(&self, device: c_int) -> Result<String, String> {
        let input: Vec<u32> = (0..BLOCKS * THREADS).map(|index| !index.rotate_left(13)).collect();
        let (mut output, bytes) = (vec![0_u32; input.len()], size_of_val(input.as_slice()));
        let (mut module, mut kernel) = (null_mut(), null_mut());
        let (mut memory, mut factor): (DevicePointer, _) = (0, FACTOR);
        self.enter(device)?;
        // SAFETY: the types are the header's. Both copies are of the size of the allocation and of
        // the vectors, the kernel has one thread for each element, and the parameters are its own.
        unsafe {
            call!(self, "cuModuleLoadData",
                &raw mut module => *mut Handle, PTX.as_ptr() => *const u8)?;
            call!(self, "cuModuleGetFunction",
                &raw mut kernel => *mut Handle, module => Handle,
                c"scale".as_ptr() => *const c_char)?;
            call!(self, "cuMemAlloc_v2", &raw mut memory => *mut DevicePointer, bytes => usize)?;
            call!(self, "cuMemcpyHtoD_v2",
                memory => DevicePointer, input.as_ptr() => *const u32, bytes => usize)?;
            let mut parameters: [Handle; 2] = [(&raw mut memory).cast(), (&raw mut factor).cast()];
            call!(self, "cuLaunchKernel", kernel => Handle,
                BLOCKS => c_uint, 1 => c_uint, 1 => c_uint,
                THREADS => c_uint, 1 => c_uint, 1 => c_uint,
                0 => c_uint, null_mut() => Handle,
                parameters.as_mut_ptr() => *mut Handle, null_mut() => *mut Handle)?;
            call!(self, "cuCtxSynchronize")?;
            call!(self, "cuMemcpyDtoH_v2",
                output.as_mut_ptr() => *mut u32, memory => DevicePointer, bytes => usize)?;
        }
        for ((index, given), got) in (0_u32..).zip(&input).zip(&output) {
            let expected = given.wrapping_mul(FACTOR).wrapping_add(index);
            if *got != expected {
                return Err(format!("thread {index} computed {got:#x}, and not {expected:#x}"));
            }
        }
        Ok(format!("all {} threads of a PTX kernel computed the right value", input.len()))
    }
}

/// The UUID in NVML's `GPU-…` or `MIG-…`. An instance on demand has another kind of ID.
fn uuid_in(id: &str) -> Option<u128> {
    let digits = id.strip_prefix("GPU-").or_else(|| id.strip_prefix("MIG-"))?.replace('-', "");
    u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)
}
