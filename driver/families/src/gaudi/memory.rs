//! The size of a card's memory, which only an ioctl gives.

#![allow(unsafe_code)]

use std::io;

use polydra_model::Host;

use super::card::Card;
use crate::common::ioctl::{Node, address_of};

#[repr(C)]
struct Info {
    reply: u64,
    reply_size: u32,
    operation: u32,
    unused: u64,
}

/// Less what the driver keeps for itself.
pub fn query(host: &Host, card: &Card) -> io::Result<u64> {
    let mut reply = [0u64; 3];
    let reply_size = size_of_val(&reply) as u32;
    let mut info = Info { reply: address_of(&mut reply), reply_size, operation: 0, unused: 0 };
    let node = Node::open_to_read(host, &card.control_node())?;
    // SAFETY: this is DRM_IOCTL_HL_INFO's argument, and the driver writes at most `reply_size` bytes.
    unsafe { node.ask(0xc018_6440, &mut info) }?;
    let [_, _, dram_size] = reply;
    Ok(dram_size)
}
