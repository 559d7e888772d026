//! The size of on-board memory, which only an ioctl gives.

#![allow(unsafe_code)]

use std::io;

use polydra_model::Host;
use polydra_model::pci::Function;

use crate::common::ioctl::{Node, address_of};

const REGION_BYTES: usize = 88;
const ON_BOARD: u16 = 1;
const MAX_REPLY_BYTES: u32 = 64 << 10;

#[repr(C)]
#[derive(Default)]
struct XeQuery {
    extensions: u64,
    query: u32,
    size: u32,
    data: u64,
    reserved: [u64; 2],
}

#[repr(C)]
struct I915Query {
    count: u32,
    flags: u32,
    items: u64,
}

#[repr(C)]
struct I915Item {
    id: u64,
    /// Negative for an error.
    length: i32,
    flags: u32,
    data: u64,
}

/// 0 for an integrated GPU. The render node is tried first; some hosts allow only the card's.
pub fn query(host: &Host, function: &Function) -> io::Result<u64> {
    let is_xe = function.is_bound_to(&["xe"]);
    let (ask, header): (fn(&Node, &mut [u8]) -> _, _) =
        if is_xe { (ask_xe, 8) } else { (ask_i915, 16) };
    let through = |name: &String| {
        let node = Node::open_to_read(host, &format!("dri/{name}"))?;
        let mut reply = vec![0; ask(&node, &mut [])?.min(MAX_REPLY_BYTES) as usize];
        ask(&node, &mut reply)?;
        on_board_bytes(&reply, header).ok_or_else(|| io::ErrorKind::InvalidData.into())
    };
    let mut answer: io::Result<_> = Err(io::ErrorKind::NotFound.into());
    for name in function.drm_nodes().iter().rev() {
        answer = through(name);
        if !answer.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            break;
        }
    }
    answer
}

/// Both return the size of the reply, and with an empty buffer nothing else.
fn ask_xe(node: &Node, reply: &mut [u8]) -> io::Result<u32> {
    let mut query = XeQuery {
        query: 1,
        size: reply.len() as u32,
        data: address_of(reply),
        ..XeQuery::default()
    };
    // SAFETY: this is DRM_IOCTL_XE_DEVICE_QUERY's argument, and `size` is the length of `reply`.
    unsafe { node.ask(0xc028_6440, &mut query) }?;
    Ok(query.size)
}

fn ask_i915(node: &Node, reply: &mut [u8]) -> io::Result<u32> {
    let mut item =
        I915Item { id: 4, length: reply.len() as i32, flags: 0, data: address_of(reply) };
    let mut query = I915Query { count: 1, flags: 0, items: address_of(&mut item) };
    // SAFETY: this is DRM_IOCTL_I915_QUERY's argument with one item, whose `length` is that of `reply`.
    unsafe { node.ask(0xc010_6479, &mut query) }?;
    item.length.try_into().map_err(|_| io::Error::from_raw_os_error(item.length.saturating_neg()))
}

/// There is a region for each tile.
fn on_board_bytes(reply: &[u8], header: usize) -> Option<u64> {
    let count = u32::from_ne_bytes(*reply.first_chunk()?);
    let mut regions = reply.get(header..)?.chunks_exact(REGION_BYTES).take(count as usize);
    regions.try_fold(0u64, |sum, region| {
        let class = u16::from_ne_bytes(*region.first_chunk()?);
        let size = u64::from_ne_bytes(*region.get(8..)?.first_chunk()?);
        sum.checked_add(if class == ON_BOARD { size } else { 0 })
    })
}
