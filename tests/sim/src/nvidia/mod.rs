//! GPUs on the `nvidia` driver, with a stand-in for its user space.

mod answers;
mod board;
mod gpu;
pub mod imex;
mod mig;
pub mod mps;
mod parameters;
mod profiles;
pub mod real_driver;
pub mod smi;
mod smi_log;
mod user_space;

use std::env::consts::ARCH;

use anyhow::Result;

use crate::tree::{STATE, UNUSED_MAJOR};
use crate::{Tree, pci};

pub use answers::replay;
pub use gpu::{Gpu, Instance};
pub use mig::{
    GpuInstance, Modes, Moment, add_instances, journal, kill_at, kill_at_change_by, modes, reboot,
    set_load,
};
pub use parameters::set_parameters;
pub use user_space::{Layout, libcuda};

/// The version of the driver in every profile, and of the real one that the tests fetch.
pub const VERSION: &str = "550.163.01";

/// The hardware, a loaded kernel module and its user space. NVML lists the GPUs in this order.
pub fn install(tree: &Tree, gpus: &[Gpu], layout: Layout, version: &str) -> Result<()> {
    user_space::install(tree, layout, version)?;
    let dev = if matches!(layout, Layout::GpuOperator) { "run/nvidia/driver/dev" } else { "dev" };
    load_module(tree, dev, version)?;
    mig::install(tree, gpus)?;
    let line = |gpu: &Gpu| {
        let Gpu { bus, minor, device_id, product, memory_mib, capability, nvlinks, ecc, .. } = *gpu;
        let (uuid, ecc) = (gpu.uuid(), u8::from(ecc));
        format!(
            "00000000:{bus:02X}:00.0 {uuid} {minor} {device_id:x} {memory_mib} {capability} \
             {nvlinks} {:x} {ecc} {product}\n",
            gpu.bridged_to
        )
    };
    tree.write(format!("{STATE}/nvml-gpus"), gpus.iter().map(line).collect::<String>())?;
    for gpu in gpus {
        add_to_module(tree, dev, &pci::address(gpu.bus), gpu.minor, gpu.product, &gpu.uuid())?;
        pci::Function::at(gpu.bus, (0x10de, gpu.device_id), 0x030200, "nvidia").add(tree)?;
    }
    announce_module(tree, version)
}

/// The nodes and majors that all GPUs share. `dev` is the directory of the nodes.
fn load_module(tree: &Tree, dev: &str, version: &str) -> Result<()> {
    let (caps, uvm, channels) = (UNUSED_MAJOR + 1, UNUSED_MAJOR + 2, UNUSED_MAJOR + 3);
    for (name, number) in [
        ("nvidiactl", (195, 255)),
        ("nvidia-modeset", (195, 254)),
        ("nvidia-uvm", (uvm, 0)),
        ("nvidia-uvm-tools", (uvm, 1)),
    ] {
        tree.device_node(format!("{dev}/{name}"), number, None)?;
    }
    let majors = format!(
        "{caps} nvidia-caps\n{channels} nvidia-caps-imex-channels\n195 nvidia\n{uvm} nvidia-uvm"
    );
    tree.write("proc/devices", format!("Character devices:\n{majors}\n"))?;
    // The driver tells of processes by PID namespace, and the host's is that of whoever builds it.
    tree.symlink("proc/1/ns/pid", std::fs::read_link("/proc/self/ns/pid")?)?;
    tree.facts("sys/module/nvidia", &[("version", version)])
}

fn add_to_module(
    tree: &Tree,
    dev: &str,
    address: &str,
    minor: u32,
    product: &str,
    uuid: &str,
) -> Result<()> {
    tree.device_node(format!("{dev}/nvidia{minor}"), (195, minor), None)?;
    let information = format!(
        "Model: \t\t {product}\nIRQ:   \t\t 18\nGPU UUID: \t {uuid}\nBus Type: \t PCIe\nBus \
         Location: \t {address}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
    );
    tree.write(format!("proc/driver/nvidia/gpus/{address}/information"), information)
}

/// Comes last, so that a running agent never finds a module with half of its GPUs.
fn announce_module(tree: &Tree, version: &str) -> Result<()> {
    let banner = format!(
        "NVRM version: NVIDIA UNIX {ARCH} Kernel Module  {version}  Tue Apr  8 12:41:17 UTC \
         2025\nGCC version:  gcc version 12.3.0\n"
    );
    set_parameters(tree, &[])?;
    tree.write("proc/driver/nvidia/version", banner)
}

/// Tells the stand-in NVML to fail, in lines of `FUNCTION hang|crash|CODE [BUS_ID]`. Empty mends
/// it.
pub fn set_faults(tree: &Tree, faults: &str) -> Result<()> {
    tree.write(format!("{STATE}/nvml-faults"), faults)
}

/// Sets what the stand-in NVML reads for each GPU, in lines of `BUS_ID NAME NUMBER`. The names are
/// `ecc`, `ecc-corrected`, `remap-failed`, `remap-pending`, `retirement-pending`,
/// `recovery-action`, `energy`, `clique`, `fabric-state`, `fabric-status`, `fabric-health`,
/// `fabric-summary`, `virtualization`, `compute-mode`, `numa-node`, `hears-all` and `incurable`.
/// The numbers are those of `nvml.h`.
pub fn set_readings(tree: &Tree, readings: &str) -> Result<()> {
    tree.write(format!("{STATE}/nvml-readings"), readings)
}

/// Makes a reset of this GPU fail while any NVML that starts from now on has the GPU open.
pub fn track_users(tree: &Tree, bus: u8) -> Result<()> {
    tree.write(format!("{STATE}/users/{}", pci::address(bus)), "")
}

/// What the kernel module says of its switches: 1 if it has none, 2 without a fabric manager, 3
/// while that starts, and 4 once it has set them up.
pub fn set_fabric_manager(tree: &Tree, status: u64) -> Result<()> {
    tree.answer_ioctl("dev/nvidiactl", &format!("nvidia {status}"))
}

/// Gives an XID to those who wait for one now. Without a GPU instance it concerns the whole GPU.
pub fn raise_xid(tree: &Tree, bus: u8, xid: u32, gpu_instance: Option<u32>) -> Result<()> {
    let path = format!("{STATE}/nvml-xids");
    let earlier = std::fs::read_to_string(tree.path(&path)).unwrap_or_default();
    tree.write(
        path,
        format!("{earlier}{bus:02x}:00.0 {xid} {}\n", gpu_instance.unwrap_or(u32::MAX)),
    )
}
