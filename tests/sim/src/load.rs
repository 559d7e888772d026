//! Work on a simulated device, shown in the files and answers that its kernel driver has for it.

use anyhow::{Context, Result, bail, ensure};

use crate::tree::STATE;
use crate::{Tree, amd, edge, gaudi, intel, neuron, nvidia, tpu};

/// What a device is doing. A figure that its driver has no place for is left out. The default is an
/// idle device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// The part of the time in which it computes, from 0 to 1.
    pub utilization: f64,
    /// The memory that workloads use. The driver's own comes on top.
    pub memory_bytes: u64,
    /// How many processes use it.
    pub processes: u32,
    /// The power that it draws.
    pub power_watts: f64,
    /// The temperature of its main sensor.
    pub temperature_celsius: f64,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            utilization: 0.0,
            memory_bytes: 0,
            processes: 0,
            power_watts: 40.0,
            temperature_celsius: 35.0,
        }
    }
}

impl Load {
    pub(crate) fn percent(&self) -> String {
        format!("{:.0}", self.utilization * 100.0)
    }

    pub(crate) fn millidegrees(&self) -> String {
        format!("{:.0}", self.temperature_celsius * 1e3)
    }

    /// Gives the load to the preloaded library, which adds it to this node's answers.
    pub(crate) fn answer_at(&self, tree: &Tree, node: &str) -> Result<()> {
        let Self { memory_bytes, processes, .. } = self;
        let (percent, milliwatts) = (self.percent(), self.power_watts * 1e3);
        tree.answer_ioctl(
            &format!("{node}.load"),
            &format!("{memory_bytes} {percent} {processes} {milliwatts:.0}"),
        )
    }
}

/// Replaces the load of the device with this published name.
pub fn set_load(tree: &Tree, device: &str, load: &Load) -> Result<()> {
    ensure!(tree.path(STATE).is_dir(), "{} is not a simulated host", tree.root().display());
    ensure!((0.0..=1.0).contains(&load.utilization), "the utilization must be from 0 to 1");
    ensure!(load.processes <= 1000, "there can be at most 1000 processes");
    ensure!((0.0..=1e4).contains(&load.power_watts), "the power must be from 0 to 10000 W");
    ensure!(
        (-100.0..=200.0).contains(&load.temperature_celsius),
        "the temperature must be from -100 to 200 degrees"
    );
    dispatch(tree, device, load).with_context(|| format!("cannot load {device}"))
}

fn dispatch(tree: &Tree, device: &str, load: &Load) -> Result<()> {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    let replica = device.rsplit_once("--r").filter(|(_, index)| is_number(index));
    let device = replica.map_or(device, |(real, _)| real);
    let (whole, part) =
        device.split_once("--").map_or((device, None), |(whole, part)| (whole, Some(part)));
    if let Some(serial) = whole.strip_prefix("neuron-") {
        return neuron::set_load(tree, serial, part, load);
    }
    if device == "jetson-soc" {
        ensure!(tree.path("etc/nv_tegra_release").exists(), "this host is no Jetson");
        return edge::load_jetson(tree, load);
    }
    let [function, slot, bus, domain, family] = whole.rsplitn(5, '-').collect::<Vec<_>>()[..]
    else {
        bail!("expected a name that `polydra discover` prints, such as amd-0000-05-00-0");
    };
    let dir = format!("sys/bus/pci/devices/{domain}:{bus}:{slot}.{function}");
    let driver = tree.path(&dir).join("driver").read_link().context("this host lacks it")?;
    let driver = driver.file_name().unwrap_or_default().to_string_lossy();
    let index = || {
        let index = part.map(|part| part.rsplit('-').next().unwrap_or_default().parse::<u32>());
        index.transpose().context("it has no such partition")
    };
    match (family, driver.as_ref(), part) {
        ("nvidia", "nvidia", _) => nvidia::set_load(tree, u8::from_str_radix(bus, 16)?, part, load),
        ("amd", "amdgpu", _) => amd::set_load(tree, &dir, index()?, load),
        ("intel-gpu", "i915" | "xe", _) => intel::set_load(tree, &dir, index()?, load),
        ("gaudi", "habanalabs", None) => gaudi::set_load(tree, &dir, load),
        ("npu", "intel_vpu", None) => edge::load_intel_npu(tree, &dir, load),
        ("tpu" | "custom", "vfio-pci", None) => tpu::set_load(tree, &dir, load),
        _ => bail!("the {driver} driver shows no load of such a device"),
    }
}
