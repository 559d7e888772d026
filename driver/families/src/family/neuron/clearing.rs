//! Overwrites a chip's memory, which the driver hands out as the last process left it.
//!
//! Whatever AWS's runtime may clear as it starts, a tenant need not use that runtime.

#![allow(unsafe_code)]

use std::io;

use polydra_model::{Host, HostError, Signal};

use super::chip::Chip;
use super::models::{self, Model};
use crate::common::ioctl::Node;

const GET_ALL_APPS_INFO: u32 = 0x8008_4e07;
const NC_RESET: u32 = 0x8008_4e67;
const NC_RESET_READY: u32 = 0x8008_4e68;
const HBM_SCRUB_START: u32 = 0xc010_4e76;
const HBM_SCRUB_WAIT: u32 = 0xc008_4e77;

const WITH_MEMORY_USE: u16 = 1 << 1;
/// How many processes the driver lets open one chip.
const MOST_PROCESSES: usize = 16;

#[repr(C)]
#[derive(Default)]
struct Processes {
    flags: u16,
    capacity: u32,
    count: u32,
    entries: [Process; MOST_PROCESSES],
}

#[repr(C)]
#[derive(Default)]
struct Process {
    id: i32,
    locked_cores: u8,
    models: [[u8; 32]; 4],
    host_bytes: usize,
    device_bytes: usize,
}

/// The signal of a chip that cannot be cleared.
pub fn signal(product: &str) -> Option<Signal> {
    let cause = match models::find(product) {
        Some(model) if model.scrubbed_hbms > 0 => return None,
        Some(_) => "its driver cannot clear this model's memory",
        None => "it is unknown how to clear this model's memory",
    };
    Some(Signal::not_cleared(cause, "use another model"))
}

/// Clears a chip of which no core is held.
pub fn clear(host: &Host, chip: &Chip) -> Result<(), HostError> {
    let model = models::find(&chip.product()).filter(|model| model.scrubbed_hbms > 0);
    let model =
        model.ok_or_else(|| HostError::new("it does not name a model that can be cleared"))?;
    let failed = |step: &str, cause| HostError::new(format!("cannot {step}: {cause}"));
    let node = Node::open_to_read(host, &chip.node()).map_err(|cause| failed("open it", cause))?;
    // The driver would overwrite the memory of a process that the ledger does not know of.
    if let Some(id) = user(&node).map_err(|cause| failed("list its processes", cause))? {
        return Err(HostError::new(format!("process {id} of the host still has memory on it")));
    }
    reset_cores(&node, model).map_err(|cause| failed("reset its cores", cause))?;
    (0..model.scrubbed_hbms).try_for_each(|hbm| {
        scrub(&node, hbm).map_err(|cause| failed(&format!("scrub HBM {hbm}"), cause))
    })
}

/// A process that has memory on the chip. A monitor has the chip open too, but no memory.
fn user(node: &Node) -> io::Result<Option<i32>> {
    let capacity = MOST_PROCESSES as u32;
    let mut all = Processes { flags: WITH_MEMORY_USE, capacity, ..Processes::default() };
    // SAFETY: this is the request's argument, with room for as many entries as it states.
    unsafe { node.ask(GET_ALL_APPS_INFO, &mut all) }?;
    let mut listed = all.entries.iter().take(all.count as usize);
    Ok(listed.find(|process| process.device_bytes > 0).map(|process| process.id))
}

/// Stops whatever a killed process left running, and has the driver set up the DMA engines that a
/// scrub uses. Naming each core asks for a reset of the cores alone, and not of the whole chip.
fn reset_cores(node: &Node, model: &Model) -> io::Result<()> {
    let mut cores_and_request = [(1u32 << model.cores) - 1, 0];
    // SAFETY: this request's argument is two 32-bit numbers.
    unsafe { node.ask(NC_RESET, &mut cores_and_request) }?;
    let mut request_and_result = [cores_and_request[1], 0];
    // SAFETY: this request's argument is two 32-bit numbers.
    unsafe { node.ask(NC_RESET_READY, &mut request_and_result) }?;
    match request_and_result[1] {
        0 => Ok(()),
        _ => Err(io::Error::other("the driver reports a failure; see the kernel's log")),
    }
}

/// Fills one HBM with zeros. The driver charges its buffers to a core, and any core will do.
fn scrub(node: &Node, hbm: u32) -> io::Result<()> {
    let (core, port, value) = (0, 0, 0);
    // SAFETY: this request's argument is four 32-bit numbers.
    unsafe { node.ask(HBM_SCRUB_START, &mut [core, hbm, port, value]) }?;
    // SAFETY: this request's argument is two 32-bit numbers.
    unsafe { node.ask(HBM_SCRUB_WAIT, &mut [core, hbm]) }
}
