//! Asks the kernel module whether the fabric manager has set the NVSwitches up. Before Hopper a GPU
//! has no fabric state of its own, and NVML has no call for this.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use polydra_model::Host;

use super::install::Install;
use super::nvml::Gpu;
use crate::common::ioctl::address_of;

/// `NV_ESC_RM_ALLOC` and `NV_ESC_RM_CONTROL`, each with an argument of 32 bytes.
const ALLOCATE: u32 = 0xc020_462b;
const CONTROL: u32 = 0xc020_462a;
const ROOT_CLIENT: u32 = 0x41;
const GET_FABRIC_STATUS: u32 = 0x136;
/// The other statuses are 1 on a host without switches, and 4 once they are set up.
const UNINITIALIZED: u32 = 2;
const IN_PROGRESS: u32 = 3;

/// `NVOS21_PARAMETERS` and `NVOS54_PARAMETERS` both have this shape.
#[repr(C)]
struct Request {
    words: [u32; 4],
    parameters: u64,
    size: u32,
    status: u32,
}

/// Whether the module's status applies to this GPU. That is so for a V100 or an A100, the only GPUs
/// that can have switches and no fabric state.
pub fn applies_to(gpu: &Gpu) -> bool {
    matches!(gpu.capability, Some((7 | 8, 0)))
}

/// Whether the kernel module still waits for the fabric manager. It is false where the module does
/// not answer, because most hosts have no switches.
pub fn is_awaited(host: &Host, install: &Install) -> bool {
    let status = status(host, install);
    host.record_answer("nvml-fabric-manager", || serde_json::json!({"status": status}));
    matches!(status, Some(UNINITIALIZED | IN_PROGRESS))
}

/// Asks the module as a new client. The module frees that client when the node is closed.
fn status(host: &Host, install: &Install) -> Option<u32> {
    let node = Path::new("/dev/nvidiactl");
    let node = install.locate(host, node).or_else(|| host.resolve(node).ok())?;
    let node = File::open(host.path(node)).ok()?;
    let ask = |number: u32, words, parameters, size| {
        let mut request = Request { words, parameters, size, status: 0 };
        // SAFETY: the file is open, the request has the size that its number states, and its
        // address is 0 or that of `size` bytes that the kernel may write.
        let result = unsafe { libc::ioctl(node.as_raw_fd(), number as _, &raw mut request) };
        (result == 0 && request.status == 0).then_some(request.words)
    };
    let [_, _, client, _] = ask(ALLOCATE, [0, 0, 0, ROOT_CLIENT], 0, 0)?;
    let mut status = 0_u32;
    ask(CONTROL, [client, client, GET_FABRIC_STATUS, 0], address_of(&mut status), 4)?;
    Some(status)
}
