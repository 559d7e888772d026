//! Turns NVML's report into devices.

use std::collections::{BTreeMap, BTreeSet};

use polydra_model::pci::{self, Address, Locality};
use polydra_model::{Device, Discovery, Host, Interconnect, Kind, Memory, Problem};

use super::catalog::{NAME, NVLINK};
use super::install::Install;
use super::nvml::{Gpu, MigIds, MigInstance, Report};
use super::{edits, fabric, fabric_manager, health, mig, models, vgpu};
use crate::common::{model_name, names};
use crate::family::cuda;

pub const NO_INSTANCE: &str = "it is in MIG mode and has no compute instance";

/// What NVML said of where a device is, which its edits need.
#[derive(Clone, Copy)]
pub struct Place {
    pub minor: Option<u32>,
    pub mig: Option<MigIds>,
    /// The GPU's index in NVML's list, and for a MIG instance its index on that GPU.
    pub index: (u32, Option<u32>),
}

/// Devices, and the place of each by its name.
#[derive(Default)]
pub struct Described {
    pub found: Discovery,
    pub places: BTreeMap<String, Place>,
}

impl Described {
    pub fn add(&mut self, device: Device, gpu: &Gpu, instance: Option<&MigInstance>) {
        self.place(&device, gpu, instance);
        self.found.add(device);
    }

    pub fn place(&mut self, device: &Device, gpu: &Gpu, instance: Option<&MigInstance>) {
        let (mig, index) = instance.map(|instance| (instance.ids, instance.index)).unzip();
        self.places.insert(
            device.name.clone(),
            Place { minor: gpu.minor, mig, index: (gpu.index, index) },
        );
    }

    pub fn add_problem(&mut self, device: &Device, message: impl ToString) {
        self.found.problems.push(Problem::of_device(device, message));
    }

    /// Adds a GPU that we have not changed and are not asked to change: whole, or as the MIG
    /// instances that it has.
    pub fn add_as_it_stands(&mut self, whole: Device, gpu: &Gpu) {
        if !gpu.mig_enabled {
            return self.add(whole, gpu, None);
        }
        if gpu.mig_instances.is_empty() {
            self.found.withhold(&whole, NO_INSTANCE);
        }
        let instances: BTreeMap<_, _> =
            gpu.mig_instances.iter().map(|instance| (instance.ids, instance)).collect();
        for instance in instances.into_values() {
            match mig::describe(&whole, instance, &gpu.mig_instances) {
                Ok(part) => self.add(part, gpu, Some(instance)),
                Err(cause) => self.add_problem(&whole, cause),
            }
        }
    }
}

/// Each GPU as a whole device, in the order of their addresses.
pub fn wholes<'a>(host: &Host, install: &Install, report: &'a Report) -> Vec<(Device, &'a Gpu)> {
    let gpus = report.gpus.iter().rev().filter_map(|gpu| Some((gpu.address()?, gpu)));
    let awaits_fabric_manager = report.gpus.iter().any(fabric_manager::applies_to)
        && fabric_manager::is_awaited(host, install);
    let whole = |(address, gpu): (Address, &'a Gpu)| {
        let mut device = Device::on_pci(NAME, address);
        device.vendor = NAME.into();
        device.runtime = "cuda".into();
        set_model(&mut device, gpu);
        if let Some(uuid) = &gpu.uuid {
            device.id.clone_from(uuid);
        }
        if models::is_unified(gpu.device_id) {
            device.kind = Kind::Igpu;
            device.interconnect = Interconnect::None;
            device.memory = Memory::from_host(host.memory_bytes());
        }
        device.ecc = gpu.ecc;
        device.firmware = gpu.vbios.clone().unwrap_or_default();
        device.fabric =
            fabric::clique(gpu.fabric.as_ref()).map(|clique| names::fabric("nvlink", &clique));
        device.vitals = health::vitals(gpu);
        if awaits_fabric_manager && fabric_manager::applies_to(gpu) {
            device.vitals.signals.push(fabric::not_ready());
        }
        device.driver_version.clone_from(&install.version);
        if !gpu.nvlink_peers.is_empty() {
            device.interconnect = Interconnect::Link(NVLINK);
            device.island = island(gpu, &report.gpus);
        }
        device.locality = pci::function(host, address)
            .map(|function| Locality::of(host, &function))
            .unwrap_or_default();
        device.fault = gpu.fault.clone().or_else(|| edits::missing_node(host, install, gpu.minor));
        (device, gpu)
    };
    gpus.collect::<BTreeMap<_, _>>().into_iter().map(whole).collect()
}

/// Sets what the GPU is, how much memory it has, and which formats it accelerates.
fn set_model(device: &mut Device, gpu: &Gpu) {
    device.product = gpu.product.clone().unwrap_or_default();
    let (listed, vgpu) = (models::find(gpu.device_id), vgpu::of(gpu));
    let board = vgpu.as_ref().map_or(device.product.as_str(), |vgpu| vgpu.board);
    device.model = match listed {
        Some((model, _)) => model.to_owned(),
        None => model_name::from_product(board, models::BRANDS),
    };
    let before_ecc =
        || models::size_before_ecc(gpu.memory_bytes.filter(|_| gpu.ecc)?, gpu.capability?);
    let sold_gib = match &vgpu {
        Some(vgpu) => vgpu.gib,
        None => listed.map(|(_, gib)| gib).or_else(before_ecc),
    };
    device.memory = Memory::on_board(gpu.memory_bytes, sold_gib);
    device.partition = vgpu.map(|vgpu| vgpu.partition).unwrap_or_default();
    if let Some(capability) = gpu.capability {
        cuda::set_capability(device, capability);
    }
    if models::lacks_tensor_cores(gpu.device_id, &device.product) {
        device.precisions.clear();
    }
}

/// The GPU's island, which is named after the lowest address that it reaches through other GPUs or
/// switches.
fn island(gpu: &Gpu, all: &[Gpu]) -> Option<String> {
    let ends =
        |gpu: &Gpu| gpu.nvlink_peers.iter().chain([&gpu.bus_id]).cloned().collect::<BTreeSet<_>>();
    let mut reached = ends(gpu);
    let mut members = BTreeSet::<Address>::new();
    let is_new = |members: &BTreeSet<_>, gpu: &Gpu| {
        gpu.address().is_some_and(|address| !members.contains(&address))
    };
    while let Some(next) =
        all.iter().find(|gpu| is_new(&members, gpu) && !ends(gpu).is_disjoint(&reached))
    {
        members.extend(next.address());
        reached.extend(ends(next));
    }
    members.first().map(|lowest| format!("nvlink-{lowest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn islands_follow_bridges_and_switches() {
        let bus_id = |bus: &u8| format!("00000000:{bus:02X}:00.0");
        let gpu = |bus, peers: &[u8]| Gpu {
            bus_id: bus_id(&bus),
            nvlink_peers: peers.iter().map(bus_id).collect(),
            ..Gpu::default()
        };
        let gpus =
            [gpu(2, &[1]), gpu(1, &[2]), gpu(3, &[0xf0]), gpu(4, &[0xf0, 0xf1]), gpu(5, &[0xf1])];
        let (bridged, switched) = ("nvlink-0000:01:00.0", "nvlink-0000:03:00.0");
        assert_eq!(
            gpus.each_ref().map(|gpu| island(gpu, &gpus).unwrap()),
            [bridged, bridged, switched, switched, switched]
        );
    }
}
