//! The size and use of on-board memory, which only an ioctl gives.

#![allow(unsafe_code)]

use std::io;

use polydra_model::Host;
use polydra_model::pci::Function;

use crate::common::ioctl::{Node, address_of};

const REGION_BYTES: usize = 88;
const ON_BOARD: u16 = 1;
const MAX_REPLY_BYTES: u32 = 64 << 10;

pub struct OnBoard {
    /// The size of the memory, which is 0 for an integrated GPU.
    pub bytes: u64,
    /// The memory in use, including the driver's own. It is `None` where the driver reports none in
    /// use, as most do to a caller without CAP_PERFMON.
    pub used: Option<u64>,
}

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
    /// The size of the reply, or a negative error number.
    length: i32,
    flags: u32,
    data: u64,
}

/// Asks the driver through the render node, and then through the card's node, which is the only one
/// that some hosts allow.
pub fn query(host: &Host, function: &Function) -> io::Result<OnBoard> {
    let is_xe = function.is_bound_to(&["xe"]);
    let (ask, header): (fn(&Node, &mut [u8]) -> _, _) =
        if is_xe { (ask_xe, 8) } else { (ask_i915, 16) };
    let through = |name: &String| {
        let node = Node::open_to_read(host, &format!("dri/{name}"))?;
        let mut reply = vec![0; ask(&node, &mut [])?.min(MAX_REPLY_BYTES) as usize];
        ask(&node, &mut reply)?;
        let sum = |offset| sum_on_board(&reply, header, offset);
        let bytes = sum(8).ok_or(io::ErrorKind::InvalidData)?;
        // In this field, xe reports what is used and i915 what is free.
        let used =
            sum(16).and_then(|told| if is_xe { Some(told) } else { bytes.checked_sub(told) });
        Ok(OnBoard { bytes, used: used.filter(|used| (1..=bytes).contains(used)) })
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

/// Returns the size of the reply. With an empty buffer, it does nothing else.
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

/// Returns the size of the reply. With an empty buffer, it does nothing else.
fn ask_i915(node: &Node, reply: &mut [u8]) -> io::Result<u32> {
    let mut item =
        I915Item { id: 4, length: reply.len() as i32, flags: 0, data: address_of(reply) };
    let mut query = I915Query { count: 1, flags: 0, items: address_of(&mut item) };
    // SAFETY: this is DRM_IOCTL_I915_QUERY's argument with one item, whose `length` is that of
    // `reply`.
    unsafe { node.ask(0xc010_6479, &mut query) }?;
    item.length.try_into().map_err(|_| io::Error::from_raw_os_error(item.length.saturating_neg()))
}

/// The sum of the field at `offset` over the on-board regions. There is a region for each tile.
fn sum_on_board(reply: &[u8], header: usize, offset: usize) -> Option<u64> {
    let count = u32::from_ne_bytes(*reply.first_chunk()?);
    let mut regions = reply.get(header..)?.chunks_exact(REGION_BYTES).take(count as usize);
    regions.try_fold(0u64, |sum, region| {
        let class = u16::from_ne_bytes(*region.first_chunk()?);
        let size = u64::from_ne_bytes(*region.get(offset..)?.first_chunk()?);
        sum.checked_add(if class == ON_BOARD { size } else { 0 })
    })
}
