//! GPUs on the `amdgpu` driver.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::{Load, Tree, pci};

const KFD: &str = "sys/class/kfd/kfd";
/// A version of AMD's driver that can switch one GPU's mode while other GPUs are in use.
pub const NEW_DRIVER: &str = "6.16.13";
const CPU_NODES: u32 = 2;
/// The memory that the driver uses on an idle GPU.
const OWN_BYTES: u64 = 297_766_912;

/// One GPU to install.
#[derive(Clone)]
pub struct Gpu {
    /// Its PCI bus.
    pub bus: u8,
    /// Its PCI device ID.
    pub device_id: u16,
    /// Its PCI revision.
    pub revision: u8,
    /// The text of `product_name`, which consumer cards leave empty.
    pub product: &'static str,
    /// Its architecture as KFD gives it: 90402 is gfx942.
    pub gfx_target_version: u32,
    /// The size of its memory.
    pub vram_bytes: u64,
    /// Its serial number.
    pub unique_id: u64,
    /// The ID of its XGMI hive, or 0 if it is in none.
    pub hive_id: u64,
    /// Whether it is a data-centre GPU, which has partition and RAS files.
    pub instinct: bool,
    /// 1, 2, 4 or 8 for the modes SPX, DPX, QPX or CPX. CPX comes with the memory mode NPS4.
    pub partitions: u32,
}

impl Gpu {
    /// A whole MI300X, in the same hive as any other.
    pub fn mi300x(bus: u8) -> Self {
        Self {
            bus,
            device_id: 0x74a1,
            revision: 0,
            product: "AMD Instinct MI300X OAM",
            gfx_target_version: 90402,
            vram_bytes: 206_141_652_992,
            unique_id: 0xe3aa_140f_9a5f_9e00 | u64::from(bus),
            hive_id: 15_188_982_192_727_901_047,
            instinct: true,
            partitions: 1,
        }
    }

    /// A whole MI325X.
    pub fn mi325x(bus: u8) -> Self {
        Self {
            device_id: 0x74a5,
            product: "AMD Instinct MI325X",
            vram_bytes: 274_861_129_728,
            ..Self::mi300x(bus)
        }
    }

    /// A Radeon RX 7900 XTX.
    pub fn rx7900xtx(bus: u8) -> Self {
        Self {
            device_id: 0x744c,
            revision: 0xc8,
            product: "",
            gfx_target_version: 110_000,
            vram_bytes: 25_753_026_560,
            hive_id: 0,
            instinct: false,
            ..Self::mi300x(bus)
        }
    }
}

/// Probes the GPUs in this order. DRM numbers start after the `drm_before` devices of other
/// drivers.
pub fn install(tree: &Tree, gpus: &[Gpu], drm_before: u32) -> Result<()> {
    install_driver(tree, "6.12.12", gpus, drm_before)
}

/// Ends every process, and gives the GPUs the modes that they were installed with.
pub fn reboot(tree: &Tree, gpus: &[Gpu], drm_before: u32) -> Result<()> {
    tree.remove(format!("{KFD}/proc"))?;
    install_driver(tree, &tree.text("sys/module/amdgpu/version")?, gpus, drm_before)
}

/// The compute mode of the GPU on this bus, in lower case.
pub fn mode(tree: &Tree, bus: u8) -> Result<String> {
    Ok(tree.text(&format!("{}/current_compute_partition", pci::dir(bus)))?.to_lowercase())
}

/// Like [`install`], with this version of AMD's driver.
pub fn install_driver(tree: &Tree, version: &str, gpus: &[Gpu], drm_before: u32) -> Result<()> {
    tree.facts("sys/module/amdgpu", &[("version", version)])?;
    tree.facts(KFD, &[("dev", "237:0")])?;
    fs::create_dir_all(tree.path(format!("{KFD}/proc")))?;
    tree.device_node("dev/kfd", (237, 0), Some(pci::RENDER_GROUP))?;
    for node in 0..CPU_NODES {
        let properties = "cpu_cores_count 96\nsimd_count 0\nvendor_id 0\ndevice_id 0\nlocation_id \
                          0\ndomain 0\ndrm_render_minor 0";
        tree.facts(
            &format!("{KFD}/topology/nodes/{node}"),
            &[("gpu_id", "0"), ("properties", properties)],
        )?;
    }
    let (mut drm, mut xcp, mut node) = (drm_before, 0, CPU_NODES);
    for gpu in gpus {
        for partition in 0..gpu.partitions {
            add_kfd_node(tree, node, gpu, partition, 128 + drm + partition)?;
            node += 1;
        }
        add_function(tree, gpu, drm)?;
        // From 6.13, the driver lists only the modes that suit the memory mode.
        let numbers = Vec::from_iter(version.split('.').flat_map(str::parse::<u32>));
        if gpu.partitions == 8 && numbers >= vec![6, 13] {
            tree.facts(&pci::dir(gpu.bus), &[("available_compute_partition", "QPX, CPX")])?;
        }
        drm += 1;
        // An MI300 reserves nodes for seven more partitions in every mode.
        for _ in (0..7).filter(|_| gpu.instinct) {
            let dir = format!("sys/devices/platform/amdgpu_xcp_{xcp}");
            tree.facts(&dir, &[("uevent", &format!("MODALIAS=platform:amdgpu_xcp_{xcp}"))])?;
            pci::add_drm(tree, &dir, drm + 1, 128 + drm)?;
            (drm, xcp) = (drm + 1, xcp + 1);
        }
    }
    // Removes the nodes that an earlier partitioning left.
    (node..CPU_NODES + 64).try_for_each(|node| tree.remove(format!("{KFD}/topology/nodes/{node}")))
}

fn add_function(tree: &Tree, gpu: &Gpu, drm: u32) -> Result<()> {
    let dir = pci::dir(gpu.bus);
    tree.facts(
        &dir,
        &[
            ("revision", &format!("{:#04x}", gpu.revision)),
            ("product_name", gpu.product),
            ("vbios_version", "113-M3000100-102"),
            ("unique_id", &format!("{:016x}", gpu.unique_id)),
            ("mem_info_vram_total", &gpu.vram_bytes.to_string()),
            ("mem_info_gtt_total", "540000000000"),
        ],
    )?;
    if gpu.instinct {
        tree.facts(
            &dir,
            &[
                (
                    "current_compute_partition",
                    ["SPX", "DPX", "QPX", "CPX"]
                        .get(gpu.partitions.ilog2() as usize)
                        .unwrap_or(&"UNKNOWN"),
                ),
                ("available_compute_partition", "SPX, DPX, QPX, CPX"),
                ("current_memory_partition", if gpu.partitions == 8 { "NPS4" } else { "NPS1" }),
                ("ras/features", "feature mask: 0x8f"),
                ("xgmi_hive_info/xgmi_hive_id", &gpu.hive_id.to_string()),
            ],
        )?;
        // With ACA on, as it is for an MI300, the driver makes no `BLOCK_err_count`.
        let counters = ["aca_umc", "aca_sdma", "aca_gfx", "aca_mmhub", "aca_xgmi_wafl"];
        tree.facts(&format!("{dir}/ras"), &counters.map(|name| (name, "ue: 0\nce: 0\nde: 0")))?;
    }
    tree.facts(&dir, &[("power/runtime_status", "active")])?;
    show_sensors(tree, &dir, &Load::default())?;
    // card0 is the board's own display.
    pci::add_drm(tree, &dir, drm + 1, 128 + drm)?;
    let class = if gpu.instinct { 0x120000 } else { 0x030000 };
    pci::Function::at(gpu.bus, (0x1002, gpu.device_id), class, "amdgpu").add(tree).map(drop)
}

fn add_kfd_node(
    tree: &Tree,
    node: u32,
    gpu: &Gpu,
    partition: u32,
    render_minor: u32,
) -> Result<()> {
    let (simds, simds_per_cu, dies, capability) =
        if gpu.instinct { (1216, 4, 8, 2_893_521_536) } else { (192, 2, 1, 709_075_584) };
    let parts = u64::from(gpu.partitions);
    let properties: [(&str, u64); 15] = [
        ("cpu_cores_count", 0),
        ("simd_count", simds / parts),
        ("mem_banks_count", 1),
        ("simd_per_cu", simds_per_cu),
        ("gfx_target_version", gpu.gfx_target_version.into()),
        ("vendor_id", 4098),
        ("device_id", gpu.device_id.into()),
        ("location_id", u64::from(gpu.bus) << 8 | u64::from(partition)),
        ("domain", 0),
        ("drm_render_minor", render_minor.into()),
        ("hive_id", gpu.hive_id),
        ("local_mem_size", 0),
        ("capability", capability),
        ("unique_id", gpu.unique_id),
        ("num_xcc", dies / parts),
    ];
    tree.facts(
        &format!("{KFD}/topology/nodes/{node}"),
        &[
            ("name", "ip discovery"),
            ("gpu_id", &(40_000 + node).to_string()),
            (
                "mem_banks/0/properties",
                &format!("heap_type 1\nsize_in_bytes {}\nflags 0", gpu.vram_bytes / parts),
            ),
            ("properties", &properties.map(|(key, value)| format!("{key} {value}")).join("\n")),
        ],
    )
}

/// Writes the sensors of the whole GPU. An MI300 has no edge sensor, and does not average its
/// power.
fn show_sensors(tree: &Tree, dir: &str, load: &Load) -> Result<()> {
    let used = OWN_BYTES.saturating_add(load.memory_bytes).to_string();
    tree.facts(dir, &[("gpu_busy_percent", &load.percent()), ("mem_info_vram_used", &used)])?;
    let is_instinct = tree.path(dir).join("current_compute_partition").exists();
    let (hwmon, power) = (format!("{dir}/hwmon/hwmon3"), format!("{:.0}", load.power_watts * 1e6));
    let power_file = if is_instinct { "power1_input" } else { "power1_average" };
    tree.facts(&hwmon, &[("name", "amdgpu"), ("power1_label", "PPT"), (power_file, &power)])?;
    let sensors = [(1, "edge", 3.0), (2, "junction", 0.0), (3, "mem", 5.0)];
    for (channel, label, cooler) in sensors.into_iter().skip(is_instinct.into()) {
        let value = format!("{:.0}\n", (load.temperature_celsius - cooler) * 1e3);
        tree.write(format!("{hwmon}/temp{channel}_label"), format!("{label}\n"))?;
        tree.write(format!("{hwmon}/temp{channel}_input"), value)?;
    }
    Ok(())
}

/// KFD lists each process with its queues and its memory on every GPU, used or not. Memory needs a
/// process, so there is then at least one.
pub(crate) fn set_load(tree: &Tree, dir: &str, partition: Option<u32>, load: &Load) -> Result<()> {
    let is_split =
        tree.text(&format!("{dir}/current_compute_partition")).is_ok_and(|mode| mode != "SPX");
    ensure!(is_split == partition.is_some(), "its GPU is in another partition mode");
    let bus = u32::from_str_radix(dir.rsplit(':').nth(1).unwrap_or_default(), 16)?;
    let location = format!("location_id {}", bus << 8 | partition.unwrap_or(0));
    let nodes = format!("{KFD}/topology/nodes");
    let (mut gpu_id, mut all) = (None, Vec::new());
    for node in tree.names(&nodes) {
        let id: u32 = tree.text(&format!("{nodes}/{node}/gpu_id"))?.parse()?;
        if tree.text(&format!("{nodes}/{node}/properties"))?.lines().any(|line| line == location) {
            gpu_id = Some(id);
        }
        all.extend((id != 0).then_some(id));
    }
    let gpu_id = gpu_id.context("it has no such partition")?;
    let process = |index: u32| format!("{KFD}/proc/{}", gpu_id % 1000 * 1000 + index);
    let count = load.processes.max((load.memory_bytes > 0).into());
    (count..1000).try_for_each(|index| tree.remove(process(index)))?;
    for index in 0..count {
        let (each, rest) =
            (load.memory_bytes / u64::from(count), load.memory_bytes % u64::from(count));
        let bytes = each + if index == 0 { rest } else { 0 };
        for id in &all {
            let used = if *id == gpu_id { bytes } else { 0 };
            tree.write(format!("{}/vram_{id}", process(index)), format!("{used}\n"))?;
        }
        tree.write(format!("{}/queues/0/gpuid", process(index)), gpu_id.to_string())?;
    }
    show_sensors(tree, dir, load)
}
