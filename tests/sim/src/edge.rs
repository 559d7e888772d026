//! NPUs, a Jetson, a processor, and devices that no family knows.

use anyhow::Result;

use crate::{Load, Tree, nvidia, pci};

const JETSON_GPU: &str = "sys/devices/platform/bus@0/17000000.gpu";
/// The memory that the NPU's firmware takes.
const NPU_OWN_BYTES: u64 = 68_714_496;

/// Adds the NPU of a Lunar Lake and that of a Ryzen AI.
pub fn add_npus(tree: &Tree) -> Result<()> {
    let intel = pci::Function {
        slot: 0x0b,
        ..pci::Function::at(0, (0x8086, 0x643e), 0x120000, "intel_vpu")
    };
    let amd = pci::Function {
        function: 1,
        ..pci::Function::at(0x65, (0x1022, 0x17f0), 0x118000, "amdxdna")
    };
    for (function, number) in [(intel, 1), (amd, 0)] {
        let (dir, name) = (function.add(tree)?, format!("accel{number}"));
        pci::add_class_device(tree, &dir, "accel", &name)?;
        tree.device_node(format!("dev/accel/{name}"), (261, number), Some(pci::RENDER_GROUP))?;
        tree.index_node(&format!("dev/accel/{name}"), &format!("{dir}/accel/{name}"))?;
    }
    load_intel_npu(tree, &intel.dir(), &Load::default())?;
    tree.facts(&amd.dir(), &[("revision", "0x10"), ("vbnv", "RyzenAI-npu4")])
}

pub(crate) fn load_intel_npu(tree: &Tree, dir: &str, load: &Load) -> Result<()> {
    tree.counter(&format!("{dir}/npu_busy_time_us"), load.utilization * 1e6)?;
    let used = NPU_OWN_BYTES.saturating_add(load.memory_bytes).to_string();
    tree.facts(dir, &[("npu_memory_utilization", &used), ("power/runtime_status", "active")])
}

/// The GPU's file `load` counts thousandths.
pub(crate) fn load_jetson(tree: &Tree, load: &Load) -> Result<()> {
    let busy = format!("{:.0}", load.utilization * 1e3);
    tree.facts(JETSON_GPU, &[("load", &busy), ("power/runtime_status", "active")])?;
    let zone = |number| format!("sys/class/thermal/thermal_zone{number}");
    tree.facts(&zone(0), &[("type", "cpu-thermal"), ("temp", "48125")])?;
    tree.facts(&zone(1), &[("type", "gpu-thermal"), ("temp", &load.millidegrees())])
}

/// An FPGA card on the kernel's DFL drivers, with its management node and one port.
pub fn add_fpga(tree: &Tree, bus: u8, index: u32) -> Result<()> {
    let dir = pci::Function::at(bus, (0x8086, 0x0b2b), 0x120000, "dfl-pci").add(tree)?;
    for (name, major) in [(format!("dfl-fme.{index}"), 238), (format!("dfl-port.{index}"), 239)] {
        let uevent = format!("MAJOR={major}\nMINOR={index}\nDEVNAME={name}");
        let node_dir = format!("{dir}/fpga_region/region{index}/{name}");
        tree.facts(&node_dir, &[("uevent", &uevent)])?;
        tree.device_node(format!("dev/{name}"), (major, index), Some(0))?;
        tree.index_node(&format!("dev/{name}"), &node_dir)?;
    }
    tree.write("usr/share/bitstreams/hello.gbs", "simulated bitstream\n")
}

/// Writes a `/proc/cpuinfo` in which each of two processors has these lines.
pub fn set_processor(tree: &Tree, lines: &str) -> Result<()> {
    tree.write("proc/cpuinfo", format!("processor\t: 0\n{lines}\n\nprocessor\t: 1\n{lines}\n"))
}

/// An AGX Orin. As on real boards, the CSV files list more than it has.
pub fn install_jetson(tree: &Tree) -> Result<()> {
    const LIBRARIES: &str = "/usr/lib/aarch64-linux-gnu";
    tree.write(
        "etc/nv_tegra_release",
        "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n",
    )?;
    // The clocks of other engines are listed beside the GPU's.
    for (dir, name) in [("sys/devices/platform/bus@0/15340000.vic", "vic"), (JETSON_GPU, "gpu")] {
        pci::add_class_device(tree, dir, "devfreq", dir.rsplit('/').next().unwrap_or(name))?;
        tree.write(format!("{dir}/of_node/name"), format!("{name}\0"))?;
    }
    load_jetson(tree, &Load::default())?;
    tree.facts("sys/devices/soc0", &[("family", "Tegra")])?;
    for (name, value) in [
        ("compatible", "nvidia,p3737-0000+p3701-0005\0nvidia,p3701-0005\0nvidia,tegra234\0"),
        ("model", "NVIDIA Jetson AGX Orin Developer Kit\0"),
        ("serial-number", "1421622000001\0"),
    ] {
        tree.write(format!("sys/firmware/devicetree/base/{name}"), value)?;
    }
    for (minor, name) in (0..).zip([
        "nvgpu/igpu0/as",
        "nvgpu/igpu0/ctrl",
        "nvmap",
        "nvidia0",
        "nvidiactl",
        "dri/renderD128",
    ]) {
        tree.device_node(format!("dev/{name}"), (486, minor), Some(pci::VIDEO_GROUP))?;
    }
    tree.symlink("dev/dri/by-path/platform-13e00000.host1x-render", "../renderD128")?;
    tree.executable(format!("{LIBRARIES}/nvidia/libcuda.so.1.1"), nvidia::libcuda())?;
    tree.symlink(format!("{LIBRARIES}/nvidia/libcuda.so"), "libcuda.so.1.1")?;
    tree.symlink(format!("{LIBRARIES}/libcuda.so"), "nvidia/libcuda.so")?;
    tree.write("lib/firmware/tegra23x/nvhost_nvdla020.fw", "simulated firmware\n")?;
    let devices = "dev, /dev/dri/by-path/*\ndev, /dev/dri/renderD*\ndev, /dev/fb0\ndev, \
                   /dev/nvgpu/igpu0/*\ndev, /dev/nvidia0\ndev, /dev/nvidiactl\ndev, /dev/nvmap";
    let drivers = format!(
        "lib, /etc/nv_tegra_release\nlib, {LIBRARIES}/nvidia/libcuda.so.1.1\nlib, \
         {LIBRARIES}/nvidia/libabsent.so\n\nsym, {LIBRARIES}/nvidia/libcuda.so\nsym, \
         {LIBRARIES}/libcuda.so\ndir, /lib/firmware/tegra23x"
    );
    tree.facts(
        "etc/nvidia-container-runtime/host-files-for-container.d",
        &[("devices.csv", devices), ("drivers.csv", &drivers)],
    )
}
