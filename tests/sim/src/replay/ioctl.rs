//! Turns the ioctls of a capture into answers of the preloaded library.
//!
//! The captured bytes are never played back: they would be written into the memory of whoever
//! asks. Only the figures in them are taken, by the kernel's layouts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::format::{Files, check_path};
use crate::Tree;

const XE_QUERY: u32 = 0xc028_6440;
const I915_QUERY: u32 = 0xc010_6479;
const HABANALABS_INFO: u32 = 0xc018_6440;
const NEURON_BDF: u32 = 0x8008_4e6a;
const EACCES: i32 = 13;

/// An open, which has no `request`, or an ioctl.
#[derive(Deserialize)]
struct Call {
    node: String,
    request: Option<u32>,
    #[serde(default)]
    begins: bool,
    errno: Option<i32>,
    /// The argument and then each buffer that it leads to, after the call.
    #[serde(default)]
    memory: Vec<Vec<u8>>,
}

pub fn replay(tree: &Tree, answers: &[(String, Value)]) -> Result<()> {
    let mut calls: BTreeMap<String, Vec<Call>> = BTreeMap::new();
    for (_, answer) in answers {
        let call = Call::deserialize(answer).context("an ioctl's answer is damaged")?;
        check_path(&call.node, &Files::new()).with_context(|| format!("node {:?}", call.node))?;
        calls.entry(call.node.clone()).or_default().push(call);
    }
    for (node, calls) in calls {
        let has_hung = calls.last().is_some_and(|call| call.begins);
        let answer = has_hung.then(|| "hang ".to_owned());
        let answer = answer.or_else(|| calls.iter().rev().find_map(figures));
        if let Some(answer) = answer.or_else(|| calls.iter().find_map(failure)) {
            tree.answer_ioctl(node.trim_start_matches('/'), &answer)?;
        }
    }
    Ok(())
}

fn failure(call: &Call) -> Option<String> {
    Some(match (call.request, call.errno.or_else(|| i915_errno(call))?) {
        (None, EACCES) => "denied".into(),
        (_, errno) => format!("errno {errno}"),
    })
}

/// i915 puts its error in the place of the item's length.
fn i915_errno(call: &Call) -> Option<i32> {
    let item = call.memory.get(1).filter(|_| call.request == Some(I915_QUERY))?;
    i32::from_le_bytes(field(item, 8)?).checked_neg().filter(|errno| *errno > 0)
}

fn figures(call: &Call) -> Option<String> {
    let memory = call.errno.is_none().then_some(&call.memory)?;
    let argument = memory.first()?;
    match call.request? {
        XE_QUERY => Some(format!("xe {}", tiles(memory.get(1)?, 8)?)),
        I915_QUERY => Some(format!("i915 {}", tiles(memory.get(2)?, 16)?)),
        HABANALABS_INFO if field(argument, 12)? == [0; 4] => {
            Some(format!("habanalabs {}", u64::from_le_bytes(field(memory.get(1)?, 16)?)))
        }
        NEURON_BDF => {
            let (domain, bus) = (field(argument, 4)?, field(argument, 8)?);
            let (domain, bus) = (u32::from_le_bytes(domain), u32::from_le_bytes(bus));
            let [slot, function] = field(argument, 12)?;
            Some(format!("neuron {bus} {domain} {slot} {function}"))
        }
        _ => None,
    }
}

/// The size of each region of on-board memory.
fn tiles(reply: &[u8], header: usize) -> Option<String> {
    let count = u32::from_le_bytes(field(reply, 0)?);
    let regions = reply.get(header..)?.chunks_exact(88).take(count as usize);
    let on_board = regions.filter(|region| field(region, 0) == Some([1, 0]));
    let sizes =
        on_board.filter_map(|region| Some(u64::from_le_bytes(field(region, 8)?).to_string()));
    Some(sizes.collect::<Vec<_>>().join(" "))
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
