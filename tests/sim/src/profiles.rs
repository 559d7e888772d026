//! The named hosts.

use std::path::Path;

use anyhow::{Context, Result};

use crate::nvidia::{Layout, VERSION};
use crate::{Tree, amd, nvidia, pci};

pub struct Profile {
    pub name: &'static str,
    pub summary: &'static str,
    fill: fn(&Tree) -> Result<()>,
}

pub const PROFILES: &[Profile] = &[
    Profile {
        name: "h100x8",
        summary: "Eight NVIDIA H100 on NVSwitches, each with an RDMA NIC",
        fill: h100x8,
    },
    Profile {
        name: "a100-mig",
        summary: "Three NVIDIA A100: seven small MIG instances, three of mixed sizes, and one whole",
        fill: a100_mig,
    },
    Profile {
        name: "mi300x-x8",
        summary: "Eight AMD MI300X in one XGMI hive, each with an RDMA NIC",
        fill: |tree| mi300x(tree, 1),
    },
    Profile {
        name: "mi300x-cpx",
        summary: "Eight AMD MI300X in CPX and NPS4: 64 partitions",
        fill: |tree| mi300x(tree, 8),
    },
    Profile {
        name: "mixed",
        summary: "An NVIDIA L4, an AMD RX 7900 XTX and an Intel integrated GPU",
        fill: mixed,
    },
];

pub fn build(name: &str, dir: &Path) -> Result<Tree> {
    let profile = PROFILES
        .iter()
        .find(|profile| profile.name == name)
        .with_context(|| format!("there is no profile {name:?}"))?;
    let tree = Tree::create(dir)?;
    (profile.fill)(&tree)?;
    Ok(tree)
}

fn h100x8(tree: &Tree) -> Result<()> {
    const BUSES: [u8; 8] = [0x18, 0x2a, 0x3a, 0x5d, 0x9a, 0xab, 0xba, 0xdb];
    // As on real boards, minor numbers do not follow the bus order.
    let gpus: Vec<_> = BUSES
        .into_iter()
        .zip([2, 3, 0, 1, 6, 7, 4, 5])
        .map(|(bus, minor)| nvidia::Gpu::h100(bus, minor))
        .collect();
    for bus in 5..9 {
        pci::Function {
            bus,
            vendor: 0x10de,
            device: 0x22a3,
            class: 0x068000,
            driver: "nvidia-nvswitch",
        }
        .add(tree)?;
    }
    add_nics(tree, BUSES)?;
    nvidia::install(tree, &gpus, Layout::Host, VERSION)
}

fn a100_mig(tree: &Tree) -> Result<()> {
    let small = (7..14).map(|gi| ("1g.10gb", gi, 0, 9728)).collect();
    let mixed =
        vec![("3g.40gb", 2, 0, 40192), ("2g.20gb", 3, 0, 19968), ("1g.10gb+me", 9, 0, 9728)];
    let gpus = [
        nvidia::Gpu::a100(0x07, 1, Some(small)),
        nvidia::Gpu::a100(0x47, 0, Some(mixed)),
        nvidia::Gpu::a100(0x87, 2, None),
    ];
    nvidia::install(tree, &gpus, Layout::Host, VERSION)
}

fn mi300x(tree: &Tree, partitions: u32) -> Result<()> {
    const BUSES: [u8; 8] = [0x05, 0x27, 0x47, 0x65, 0x85, 0xa7, 0xc7, 0xe5];
    add_nics(tree, BUSES)?;
    amd::install(tree, &BUSES.map(|bus| amd::Gpu { partitions, ..amd::Gpu::mi300x(bus) }), 0)
}

fn mixed(tree: &Tree) -> Result<()> {
    let igpu =
        pci::Function { bus: 0, vendor: 0x8086, device: 0xa780, class: 0x030000, driver: "i915" }
            .add(tree)?;
    pci::add_drm(tree, &igpu, 1, 128)?;
    pci::add_drm(tree, &pci::dir(0x11), 2, 129)?;
    nvidia::install(tree, &[nvidia::Gpu::l4(0x11, 0)], Layout::Host, VERSION)?;
    amd::install(tree, &[amd::Gpu::rx7900xtx(0x23)], 2)
}

fn add_nics(tree: &Tree, gpu_buses: [u8; 8]) -> Result<()> {
    gpu_buses
        .into_iter()
        .enumerate()
        .try_for_each(|(index, bus)| pci::add_rdma_nic(tree, bus + 1, index))
}
