//! The GPUs that a simulated host can have.

/// One GPU to install.
#[derive(Clone)]
pub struct Gpu {
    /// Its PCI bus.
    pub bus: u8,
    /// The number of its node in `/dev`.
    pub minor: u32,
    /// Its PCI device ID.
    pub device_id: u16,
    /// The name that NVML gives it.
    pub product: &'static str,
    /// The size of its memory, or 0 if it uses the host's.
    pub memory_mib: u64,
    /// Its compute capability, such as `9.0`.
    pub capability: &'static str,
    /// How many NVLinks it has.
    pub nvlinks: u32,
    /// The bus of the GPU at the other end of its links, or 0 if they go to switches.
    pub bridged_to: u8,
    /// Whether ECC is on.
    pub ecc: bool,
    /// Its MIG instances, or `None` if it is not in MIG mode.
    pub mig: Option<Vec<Instance>>,
}

/// A MIG instance: its profile, GPU instance ID, compute instance ID and MiB.
pub type Instance = (&'static str, u32, u32, u64);

impl Gpu {
    /// An H100 SXM on NVSwitches.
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

    /// One of the four GPUs of a GB200 compute tray.
    pub fn gb200(bus: u8, minor: u32) -> Self {
        Self {
            device_id: 0x2941,
            product: "NVIDIA GB200",
            memory_mib: 189471,
            capability: "10.0",
            ..Self::h100(bus, minor)
        }
    }

    /// An A100 SXM with 80 GB, in MIG mode if `mig` is given.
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

    /// An L4, which has no NVLink and no MIG.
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

    /// Its UUID, which follows from its bus.
    pub fn uuid(&self) -> String {
        format!("GPU-5a1e{0:04x}-7c3b-4f0e-9d21-0000000000{0:02x}", self.bus)
    }
}
