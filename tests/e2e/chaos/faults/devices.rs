//! Faults of the simulated GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::{Result, ensure};
use fastrand::Rng;
use polydra_sim::{nvidia, pci};

use super::{Hit, pick};
use crate::hosts::Host;
use crate::report::lock;

const GPU_IS_LOST: u8 = 15;
const XID_FOR_A_RESET: u32 = 119;
/// A GPU that fails more often in a day rightly stays out, and its pods would wait for ever.
const MOST_FAILURES: usize = 3;

/// The lines of each node's file of NVML faults. A tree takes one writer at a time.
static LINES: Mutex<BTreeSet<(&str, String)>> = Mutex::new(BTreeSet::new());

fn set(host: &Host, line: &str, is_on: bool, also: impl FnOnce() -> Result<()>) -> Result<()> {
    let (mut lines, line) = (lock(&LINES), (host.name, format!("{line}\n")));
    if is_on {
        lines.insert(line)
    } else {
        lines.remove(&line)
    };
    let of_host = lines.iter().filter(|(node, _)| *node == host.name);
    nvidia::set_faults(&host.tree(), &of_host.map(|(_, line)| line.as_str()).collect::<String>())?;
    also()
}

/// Makes NVML hang, for one GPU or for the whole library.
pub fn hang(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    let bus = pick(rng, host.hardware(), "GPU")?.bus;
    let line = if rng.bool() { "nvml hang".into() } else { format!("nvml hang {bus:02x}:00.0") };
    set(host, &line, true, || Ok(()))?;
    Ok(Hit::of(&line).until(move || set(host, &line, false, || Ok(()))))
}

/// Makes a GPU fall off the bus until the fault is undone.
pub fn lose(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    if rng.u8(..3) == 0 && host.has_other_vendors() {
        return lose_amd(host, rng);
    }
    let gpu = pick(rng, host.hardware(), "GPU")?;
    let address = pci::address(gpu.bus);
    let line = format!("nvml {GPU_IS_LOST} {:02x}:00.0", gpu.bus);
    set(host, &line, true, || {
        let links = ["devices", "drivers/nvidia"].map(|dir| format!("sys/bus/pci/{dir}/{address}"));
        links.iter().try_for_each(|link| host.tree().remove(link))
    })?;
    let function = pci::Function::at(gpu.bus, (0x10de, gpu.device_id), 0x030200, "nvidia");
    let undo = move || set(host, &line, false, || function.add(&host.tree()).map(drop));
    Ok(Hit::of(address).until(undo))
}

/// Gives a GPU an XID that only a reset ends. Nothing undoes it but the agent.
pub fn fail(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    static FAILURES: Mutex<BTreeMap<(&str, u8), usize>> = Mutex::new(BTreeMap::new());
    let (bus, mut failures) = (pick(rng, host.hardware(), "GPU")?.bus, lock(&FAILURES));
    let count = failures.entry((host.name, bus)).or_default();
    ensure!(*count < MOST_FAILURES, "the GPU has failed often enough");
    *count += 1;
    let _one_writer = lock(&LINES);
    nvidia::raise_xid(&host.tree(), bus, XID_FOR_A_RESET, None)?;
    Ok(Hit::of(pci::address(bus)))
}

fn lose_amd(host: &'static Host, rng: &mut Rng) -> Result<Hit> {
    let gpu = pick(rng, host.amd_hardware(), "GPU")?;
    let address = pci::address(gpu.bus);
    let _one_writer = lock(&LINES);
    for dir in ["devices", "drivers/amdgpu"] {
        host.tree().remove(format!("sys/bus/pci/{dir}/{address}"))?;
    }
    let function = pci::Function::at(gpu.bus, (0x1002, gpu.device_id), 0x120000, "amdgpu");
    Ok(Hit::of(address).until(move || {
        let _one_writer = lock(&LINES);
        function.add(&host.tree()).map(drop)
    }))
}

pub fn reboot(host: &Host) -> Result<()> {
    let _one_writer = lock(&LINES);
    host.reboot_other_vendors()?;
    nvidia::reboot(&host.tree())
}
