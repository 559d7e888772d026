//! What only a card's control node tells.

#![allow(unsafe_code)]

use std::io;

use polydra_model::Host;

use super::card::Card;
use crate::common::ioctl::{Node, address_of};

const HARDWARE: u32 = 0;
const MEMORY_USE: u32 = 2;
const UTILIZATION: u32 = 6;
const POWER: u32 = 17;
const OPENINGS: u32 = 18;

#[repr(C)]
struct Info {
    reply: u64,
    reply_size: u32,
    operation: u32,
    unused: u64,
}

pub struct Control(Node);

impl Control {
    pub fn open(host: &Host, card: &Card) -> io::Result<Self> {
        Node::open_to_read(host, &card.control_node()).map(Self)
    }

    /// The size of the memory, less what the driver keeps for itself.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.ask(HARDWARE, 16).map(u64::from_ne_bytes)
    }

    /// How much of that memory is free.
    pub fn free_bytes(&self) -> Option<u64> {
        self.ask(MEMORY_USE, 0).map(u64::from_ne_bytes)
    }

    /// The utilization. It is `None` while the card is not operational.
    pub fn busy_percent(&self) -> Option<u32> {
        self.ask(UTILIZATION, 0).map(u32::from_ne_bytes)
    }

    /// The power. It is `None` while the card is not operational.
    pub fn milliwatts(&self) -> Option<u64> {
        self.ask(POWER, 0).map(u64::from_ne_bytes)
    }

    /// Whether a process has the compute node.
    pub fn is_in_use(&self) -> Option<bool> {
        self.ask(OPENINGS, 16).map(|[is_active]| is_active != 0)
    }

    /// One field of a reply. An older driver's shorter reply leaves it all ones, which is no value.
    fn ask<const N: usize>(&self, operation: u32, offset: usize) -> Option<[u8; N]> {
        let mut reply = [u8::MAX; 24];
        let reply_size = size_of_val(&reply) as u32;
        let mut info = Info { reply: address_of(&mut reply), reply_size, operation, unused: 0 };
        // SAFETY: this is DRM_IOCTL_HL_INFO's argument, and the driver writes at most `reply_size`
        // bytes.
        unsafe { self.0.ask(0xc018_6440, &mut info) }.ok()?;
        reply.get(offset..)?.first_chunk().copied().filter(|field| *field != [u8::MAX; N])
    }
}
