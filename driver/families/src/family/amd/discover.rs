//! Describes each GPU from whichever of sysfs and KFD has a fact.

use std::collections::BTreeMap;

use polydra_model::host::read_fact;
use polydra_model::pci::{self, Locality};
use polydra_model::{
    Context, Device, Discovery, Family, Host, Interconnect, Kind, Memory, Ownership, Problem,
};

use super::catalog::XGMI;
use super::driver::{KERNEL_DRIVER, NAME, NO_RENDER_NODE, render_node};
use super::gpu::{self, Gpu};
use super::split::{Form, Splitter};
use super::vendor::{self, Naming};
use super::{health, kfd, labels, models, ras};
use crate::common::{bus, model_name};

const BRANDS: &[&str] = &["amd", "instinct", "radeon", "pro", "graphics"];

/// What one discovery finds.
pub struct Findings {
    pub found: Discovery,
    /// The KFD node of each device or partition that exists now.
    pub nodes: BTreeMap<String, kfd::Node>,
}

pub fn discover(
    family: &(impl Family + Ownership),
    host: &Host,
    context: &Context,
    (naming, splitter): (Naming, &Splitter),
) -> Findings {
    let topology = kfd::read(host);
    let mut found = Discovery { problems: topology.problems.clone(), ..Discovery::default() };
    let functions = bus::bound(family, host, &[KERNEL_DRIVER], &mut found);
    let mut gpus = gpu::join(host, &functions, &topology);
    let mut wholes: Vec<_> =
        gpus.iter().map(|(address, gpu)| describe(host, *address, gpu, &mut found)).collect();
    make_ids_unique(&mut wholes);
    let mut nodes = BTreeMap::new();
    for (whole, (address, gpu)) in wholes.into_iter().zip(&mut gpus) {
        let form = splitter.form_of(host, context, (&whole, gpu), &mut found);
        gpu.rests_whole = matches!(form, Form::OnDemand { .. });
        let (gpu, mode) = (&*gpu, gpu.partition_mode());
        let standing = mode.map(|mode| gpu.partitions(&whole, mode)).unwrap_or_default();
        nodes.extend(standing.iter().map(|(part, node)| (part.name.clone(), (*node).clone())));
        let of_whole = gpu.nodes.first().filter(|_| mode.is_none());
        nodes.extend(of_whole.map(|node| (whole.name.clone(), (*node).clone())));
        let fault = || {
            if topology.complete && gpu.nodes.is_empty() {
                return Some("it has no KFD node, so ROCm cannot use it".into());
            }
            missing_node(host, gpu.function.as_ref().and_then(|gpu| render_node(gpu).ok()))
        };
        let listing = vendor::of_whole(naming, gpu, *address);
        match form {
            Form::Unknown(cause) => found.withhold(&whole, cause),
            Form::OnDemand { slots, parts, only_in_parts } => {
                found.add(Device { fault: fault(), listing, slots, only_in_parts, ..whole });
                found.on_demand.extend(parts);
            }
            Form::Lost(parts) => {
                for (index, part) in parts.into_iter().enumerate() {
                    let listing = vendor::of_lost_partition(host, naming, gpu, (index, &part));
                    let fault = fault().or_else(|| splitter.changes.failures.fault(&whole.name));
                    found.add(Device { fault, listing, ..part });
                }
            }
            Form::AsItStands if mode.is_none() => {
                found.add(Device { fault: fault(), listing, ..whole })
            }
            Form::AsItStands if standing.is_empty() => {
                found.withhold(&whole, "KFD shows none of its partitions")
            }
            Form::AsItStands => {
                for (mut part, node) in standing {
                    part.fault = missing_node(host, node.render_node());
                    part.listing = vendor::of_partition(host, naming, (gpu, *address), node);
                    found.add(part);
                }
            }
        }
    }
    found.vendor_labels = labels::of(host, &Vec::from_iter(gpus.values()));
    Findings { found, nodes }
}

fn describe(host: &Host, address: pci::Address, gpu: &Gpu, found: &mut Discovery) -> Device {
    let mut device = Device::on_pci(NAME, address);
    let (function, node) = (gpu.function.as_ref(), gpu.nodes.first());
    let name = device.name.clone();
    let mut file = |file: &str| {
        read_fact(&function?.dir.join(file)).unwrap_or_else(|cause| {
            found.problems.push(Problem {
                device: Some(name.clone()),
                message: format!("cannot read {file}: {cause}"),
            });
            None
        })
    };
    let device_id =
        function.and_then(|function| function.device_id).or(node.and_then(|node| node.device_id));
    let revision = file("revision").and_then(|text| pci::hex(&text));
    let model = device_id.and_then(|id| models::find(id, revision));

    device.vendor = NAME.into();
    device.runtime = "rocm".into();
    device.product = file("product_name").unwrap_or_default();
    device.model = match model.map(|model| model.name) {
        Some("") | None => model_name::from_product(&device.product, BRANDS),
        Some(listed) => listed.to_owned(),
    };
    let reported = node.and_then(|node| node.architecture.as_deref());
    device.architecture =
        reported.or(model.map(|model| model.architecture)).unwrap_or_default().to_owned();
    device.precisions = models::precisions(&device.architecture).to_vec();
    // KFD is asked first, because the function's own file fails while the GPU resets.
    let unique_id = node.and_then(|node| node.unique_id).or_else(|| pci::hex(&file("unique_id")?));
    if let Some(id) = unique_id.filter(|id| *id != 0) {
        device.id = format!("{id:016x}");
    }

    let bank = gpu.total(|node| node.memory_bytes);
    if models::is_integrated(&device.architecture) || node.is_some_and(|node| node.has_cpu_cores) {
        device.kind = Kind::Igpu;
        device.interconnect = Interconnect::None;
        // An APU's VRAM figure is only the firmware's carve-out.
        device.memory =
            Memory::from_host(bank.or_else(|| file("mem_info_gtt_total")?.parse().ok()));
    } else {
        let vram = file("mem_info_vram_total")
            .and_then(|text| text.parse().ok())
            .filter(|bytes| *bytes != 0);
        device.memory = Memory::on_board(vram.or(bank), model.and_then(|model| model.gib));
    }

    let hive = node
        .and_then(|node| node.hive_id)
        .or_else(|| file("xgmi_hive_info/xgmi_hive_id")?.parse().ok());
    if let Some(hive) = hive.filter(|hive| *hive != 0) {
        device.interconnect = Interconnect::Link(XGMI);
        device.island = Some(format!("xgmi-{hive:016x}"));
    }
    device.ecc = node.is_some_and(|node| node.ecc)
        || function.into_iter().flat_map(ras::counters).any(|counter| counter.block == ras::MEMORY);
    device.driver_version = host.module_version(KERNEL_DRIVER);
    device.firmware = file("vbios_version").unwrap_or_default();
    if let Some(function) = function {
        health::examine(function, &mut device, found);
    }
    device.locality = function.map(|function| Locality::of(host, function)).unwrap_or_default();
    device
}

fn missing_node(host: &Host, render: Option<String>) -> Option<String> {
    match render {
        _ if !host.has_device_nodes() => None,
        Some(render) => {
            host.missing_node(&["/dev/kfd".into(), format!("/dev/dri/{render}").into()])
        }
        None => Some(NO_RENDER_NODE.into()),
    }
}

/// Replaces an ID that several devices have with each one's address. The virtual functions of one
/// board can report the same serial number.
fn make_ids_unique(devices: &mut [Device]) {
    let ids: Vec<_> = devices.iter().map(|device| device.id.clone()).collect();
    for device in devices {
        if let Some(address) = device.address
            && ids.iter().filter(|id| **id == device.id).count() > 1
        {
            device.id = address.to_string();
        }
    }
}
