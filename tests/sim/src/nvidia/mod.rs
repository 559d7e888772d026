//! GPUs on the `nvidia` driver, with a stand-in for its user space.

mod mig;
mod profiles;

use std::env::consts::ARCH;

use anyhow::Result;

use crate::tree::{STATE, UNUSED_MAJOR};
use crate::{Tree, pci};

pub use mig::{
    GpuInstance, Modes, Moment, add_instances, journal, kill_at, modes, reboot, set_load,
};

pub const VERSION: &str = "550.163.01";

/// Soname and content.
const LIBRARIES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));
const SMI: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/nvidia-smi"));

#[derive(Clone)]
pub struct Gpu {
    pub bus: u8,
    pub minor: u32,
    pub device_id: u16,
    pub product: &'static str,
    /// 0 for a part with unified memory.
    pub memory_mib: u64,
    pub capability: &'static str,
    pub nvlinks: u32,
    /// The bus of the GPU at the other end of its links, or 0 if they go to switches.
    pub bridged_to: u8,
    pub ecc: bool,
    /// `None` unless it is in MIG mode.
    pub mig: Option<Vec<Instance>>,
}

/// A MIG instance: its profile, GPU instance ID, compute instance ID and MiB.
pub type Instance = (&'static str, u32, u32, u64);

impl Gpu {
    pub fn h100(bus: u8, minor: u32) -> Self {
        Self {
            bus,
            minor,
            device_id: 0x2330,
            product: "NVIDIA H100 80GB HBM3",
            memory_mib: 81559,
            capability: "9.0",
            nvlinks: 18,
            bridged_to: 0,
            ecc: true,
            mig: None,
        }
    }

    pub fn a100(bus: u8, minor: u32, mig: Option<Vec<Instance>>) -> Self {
        Self {
            device_id: 0x20b2,
            product: "NVIDIA A100-SXM4-80GB",
            memory_mib: 81920,
            capability: "8.0",
            nvlinks: 12,
            mig,
            ..Self::h100(bus, minor)
        }
    }

    pub fn l4(bus: u8, minor: u32) -> Self {
        Self {
            device_id: 0x27b8,
            product: "NVIDIA L4",
            memory_mib: 23034,
            capability: "8.9",
            nvlinks: 0,
            ..Self::h100(bus, minor)
        }
    }

    pub fn uuid(&self) -> String {
        format!("GPU-5a1e{0:04x}-7c3b-4f0e-9d21-0000000000{0:02x}", self.bus)
    }
}

/// Where a platform keeps the driver.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    Host,
    GpuOperator,
    Gke,
    Talos,
    Bottlerocket,
}

/// Paths of the host. The last three are below `root`.
struct Places {
    root: &'static str,
    libraries: String,
    programs: &'static str,
    firmware: &'static str,
}

impl Layout {
    pub const ALL: [Self; 5] =
        [Self::Host, Self::GpuOperator, Self::Gke, Self::Talos, Self::Bottlerocket];

    fn places(self) -> Places {
        let debian = Places {
            root: "",
            libraries: format!("/usr/lib/{ARCH}-linux-gnu"),
            programs: "/usr/bin",
            firmware: "/lib/firmware",
        };
        match self {
            Self::Host => debian,
            Self::GpuOperator => Places { root: "/run/nvidia/driver", ..debian },
            Self::Gke => Places {
                root: "/home/kubernetes/bin/nvidia",
                libraries: "/lib64".into(),
                programs: "/bin",
                firmware: "/firmware",
            },
            Self::Talos => Places {
                libraries: "/usr/local/glibc/usr/lib".into(),
                programs: "/usr/local/bin",
                ..debian
            },
            Self::Bottlerocket => Places {
                root: "/x86_64-bottlerocket-linux-gnu/sys-root",
                libraries: "/usr/lib/nvidia/tesla".into(),
                ..debian
            },
        }
    }
}

/// The hardware, a loaded kernel module and its user space. NVML lists the GPUs in this order.
pub fn install(tree: &Tree, gpus: &[Gpu], layout: Layout, version: &str) -> Result<()> {
    install_user_space(tree, layout, version)?;
    let dev = if matches!(layout, Layout::GpuOperator) { "run/nvidia/driver/dev" } else { "dev" };
    for (name, number) in [
        ("nvidiactl", (195, 255)),
        ("nvidia-modeset", (195, 254)),
        ("nvidia-uvm", (508, 0)),
        ("nvidia-uvm-tools", (508, 1)),
    ] {
        tree.device_node(format!("{dev}/{name}"), number, None)?;
    }
    mig::install(tree, gpus)?;
    let line = |gpu: &Gpu| {
        let Gpu { bus, minor, device_id, product, memory_mib, capability, nvlinks, ecc, .. } = *gpu;
        let (uuid, ecc) = (gpu.uuid(), u8::from(ecc));
        format!(
            "00000000:{bus:02X}:00.0 {uuid} {minor} {device_id:x} {memory_mib} {capability} {nvlinks} {:x} {ecc} {product}\n",
            gpu.bridged_to
        )
    };
    tree.write(format!("{STATE}/nvml-gpus"), gpus.iter().map(line).collect::<String>())?;
    for gpu in gpus {
        let address = pci::address(gpu.bus);
        tree.device_node(format!("{dev}/nvidia{}", gpu.minor), (195, gpu.minor), None)?;
        let information = format!(
            "Model: \t\t {}\nIRQ:   \t\t 18\nGPU UUID: \t {}\nBus Type: \t PCIe\nBus Location: \t {address}\nDevice Minor: \t {}\nGPU Excluded:\t No\n",
            gpu.product,
            gpu.uuid(),
            gpu.minor,
        );
        tree.write(format!("proc/driver/nvidia/gpus/{address}/information"), information)?;
        pci::Function::at(gpu.bus, (0x10de, gpu.device_id), 0x030200, "nvidia").add(tree)?;
    }
    let majors = format!("{} nvidia-caps\n195 nvidia\n508 nvidia-uvm", UNUSED_MAJOR + 1);
    tree.write("proc/devices", format!("Character devices:\n{majors}\n"))?;
    tree.facts("sys/module/nvidia", &[("version", version)])?;
    let banner = format!(
        "NVRM version: NVIDIA UNIX {ARCH} Kernel Module  {version}  Tue Apr  8 12:41:17 UTC 2025\nGCC version:  gcc version 12.3.0\n"
    );
    tree.write("proc/driver/nvidia/version", banner)
}

fn install_user_space(tree: &Tree, layout: Layout, version: &str) -> Result<()> {
    let Places { root, libraries, programs, firmware } = layout.places();
    for (soname, content) in LIBRARIES {
        let stem = soname.trim_end_matches(|c: char| c.is_ascii_digit());
        let dir = format!(
            "{root}{libraries}{}",
            if stem.starts_with("libvdpau") { "/vdpau" } else { "" }
        );
        tree.executable(format!("{dir}/{stem}{version}"), content)?;
        tree.symlink(format!("{dir}/{soname}"), format!("{stem}{version}"))?;
    }
    tree.symlink(format!("{root}{libraries}/libnvidia-ml.so"), "libnvidia-ml.so.1")?;
    tree.executable(format!("{root}{programs}/nvidia-smi"), SMI)?;
    for chip in ["ga10x", "tu10x"] {
        tree.write(
            format!("{root}{firmware}/nvidia/{version}/gsp_{chip}.bin"),
            "simulated firmware\n",
        )?;
    }
    if matches!(layout, Layout::Bottlerocket) {
        tree.symlink("usr", format!("{root}/usr"))?;
        tree.symlink("lib", format!("{root}/lib"))?;
    }
    Ok(())
}

/// Tells the stand-in NVML to fail, in lines of `FUNCTION hang|crash|CODE [BUS_ID]`. Empty mends it.
pub fn set_faults(tree: &Tree, faults: &str) -> Result<()> {
    tree.write(format!("{STATE}/nvml-faults"), faults)
}

/// Sets what the stand-in NVML reads for each GPU, in lines of `BUS_ID NAME NUMBER`. The names are
/// `ecc`, `ecc-corrected`, `remap-failed`, `recovery-action`, `energy`, `clique` and `virtualization`.
pub fn set_readings(tree: &Tree, readings: &str) -> Result<()> {
    tree.write(format!("{STATE}/nvml-readings"), readings)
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

/// The stand-in `libcuda`, for an image that carries its own.
pub fn libcuda() -> &'static [u8] {
    LIBRARIES
        .iter()
        .find(|(soname, _)| *soname == "libcuda.so.1")
        .map_or(&[], |(_, content)| content)
}
