//! A chip's PCI address, which no file gives.

#![allow(unsafe_code)]

use std::io;

use polydra_model::Host;
use polydra_model::pci::Address;

use super::chip::Chip;
use crate::common::ioctl::Node;

#[repr(C)]
#[derive(Default)]
struct Bdf {
    /// 0 is the chip whose node is open.
    index: u32,
    domain: u32,
    bus: u32,
    slot: u8,
    function: u8,
}

pub fn query(host: &Host, chip: &Chip) -> io::Result<Address> {
    // Write-only neither attaches to the chip nor waits for its reset.
    let (node, mut bdf) = (Node::open_to_write(host, &chip.node())?, Bdf::default());
    // SAFETY: this is NEURON_IOCTL_DEVICE_BDF_EXT's argument, which holds no address.
    unsafe { node.ask(0x8008_4e6a, &mut bdf) }?;
    let bus = bdf.bus.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(Address { domain: bdf.domain, bus, device: bdf.slot, function: bdf.function })
}
