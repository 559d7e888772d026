//! The named hosts.

use std::path::Path;

use anyhow::{Context, Result};

use crate::nvidia::{Layout, VERSION};
use crate::{Tree, amd, edge, gaudi, intel, neuron, nvidia, pci, tpu};

/// A host that `polydra-sim` can build by name.
pub struct Profile {
    /// Its name on the command line.
    pub name: &'static str,
    /// One line that says what hardware it has.
    pub summary: &'static str,
    fill: fn(&Tree) -> Result<()>,
}

/// Every profile. The tests of the attribute schema, of captures and of damaged hosts run on each.
pub const PROFILES: &[Profile] = &[
    Profile {
        name: "h100x8",
        summary: "Eight NVIDIA H100 on NVSwitches, each with an RDMA NIC",
        fill: h100x8,
    },
    Profile {
        name: "h100-nvl",
        summary: "Four NVIDIA H100 NVL in two bridged pairs",
        fill: h100_nvl,
    },
    Profile {
        name: "a100-mig",
        summary: "Three NVIDIA A100: seven small MIG instances, three of mixed sizes, and one \
                  whole",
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
    Profile { name: "intel-max", summary: "Four Intel Max 1550 on Xe Link", fill: intel_max },
    Profile {
        name: "intel-arc",
        summary: "An Intel integrated GPU, an Arc A770, and two Arc Pro B60 of which one is split \
                  in two",
        fill: intel_arc,
    },
    Profile {
        name: "gaudi3x8",
        summary: "Eight Intel Gaudi 3, each with three scale-out ports",
        fill: |tree| gaudi::install(tree, false),
    },
    Profile {
        name: "tpu-v4",
        summary: "Four Google TPU v4, a whole 2x2x1 slice",
        fill: |tree| tpus(tree, tpu::V4, 4, ["v4-8", "2x2x1", "2,2,1"]),
    },
    Profile {
        name: "tpu-v6e",
        summary: "Eight Google TPU v6e, a whole 2x4 slice",
        fill: |tree| tpus(tree, tpu::V6E, 8, ["v6e-8", "2x4", "2,4,1"]),
    },
    Profile {
        name: "tpu-7x",
        summary: "Four Google TPU 7x of two functions each, a whole 2x2x1 slice",
        fill: |tree| tpus(tree, tpu::V7X, 4, ["tpu7x-8", "2x2x1", "2,2,1"]),
    },
    Profile {
        name: "trn2x16",
        summary: "Sixteen AWS Trainium2 in a torus, with their EFA NICs",
        fill: |tree| neuron::TRN2.install(tree),
    },
    Profile {
        name: "inf2x12",
        summary: "Twelve AWS Inferentia2 in a ring, on an older driver",
        fill: |tree| neuron::INF2.install(tree),
    },
    Profile { name: "jetson", summary: "An NVIDIA Jetson AGX Orin", fill: edge::install_jetson },
    Profile {
        name: "edge",
        summary: "An Intel and an AMD NPU; for a node config, a processor with AMX and two FPGA \
                  cards",
        fill: edge_host,
    },
    Profile {
        name: "mixed",
        summary: "An NVIDIA L4, an AMD RX 7900 XTX and an Intel integrated GPU",
        fill: mixed,
    },
];

/// Builds the profile with this name in a directory.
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
        pci::Function::at(bus, (0x10de, 0x22a3), 0x068000, "nvidia-nvswitch").add(tree)?;
    }
    add_nics(tree, BUSES)?;
    nvidia::install(tree, &gpus, Layout::Host, VERSION)
}

/// Neighbours on the bus are not each other's pair.
fn h100_nvl(tree: &Tree) -> Result<()> {
    let gpus = [(0x17, 0x97), (0x37, 0xb7), (0x97, 0x17), (0xb7, 0x37)].into_iter().zip(0..).map(
        |((bus, bridged_to), minor)| nvidia::Gpu {
            device_id: 0x2321,
            product: "NVIDIA H100 NVL",
            memory_mib: 95830,
            nvlinks: 12,
            bridged_to,
            ..nvidia::Gpu::h100(bus, minor)
        },
    );
    nvidia::install(tree, &gpus.collect::<Vec<_>>(), Layout::Host, VERSION)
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

fn intel_max(tree: &Tree) -> Result<()> {
    tree.facts("sys/module/i915", &[("version", "1.23.10.72")])?;
    [0x29, 0x3a, 0x9a, 0xca]
        .into_iter()
        .zip(0..)
        .try_for_each(|(bus, drm)| intel::Gpu::max1550(bus).add(tree, drm).map(drop))
}

fn intel_arc(tree: &Tree) -> Result<()> {
    let gpus = [
        intel::Gpu::integrated(0xa7a0),
        intel::Gpu::a770(0x03),
        intel::Gpu::b60(0x14),
        intel::Gpu::b60(0x25),
    ];
    gpus.iter().zip(0..).try_for_each(|(gpu, drm)| gpu.add(tree, drm).map(drop))?;
    intel::Gpu::b60(0x25).add_vfs(tree, 4)
}

fn tpus(tree: &Tree, device_id: u16, chips: u8, [kind, topology, bounds]: [&str; 3]) -> Result<()> {
    tpu::install(tree, device_id, chips)?;
    tpu::describe_slice(tree, kind, topology, bounds)
}

fn edge_host(tree: &Tree) -> Result<()> {
    edge::add_npus(tree)?;
    edge::add_fpga(tree, 0x3b, 1)?;
    edge::add_fpga(tree, 0xaf, 0)?;
    edge::set_processor(
        tree,
        "vendor_id\t: GenuineIntel\nmodel name\t: Intel(R) Xeon(R) Gold 6430\nflags\t\t: fpu avx2 \
         avx512f avx512_vnni avx512_bf16 avx512_fp16 amx_bf16 amx_tile amx_int8",
    )
}

fn mixed(tree: &Tree) -> Result<()> {
    intel::Gpu::integrated(0xa780).add(tree, 0)?;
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
