//! Joins PCI functions with their KFD nodes, and describes each GPU from whichever has a fact.

use std::collections::BTreeMap;

use polydra_model::host::{fact, read_fact};
use polydra_model::pci::{self, Address, Function, Locality};
use polydra_model::{
    Device, Discovery, Host, Interconnect, Kind, Memory, Problem, lenient_version,
};

use super::{KERNEL_DRIVER, NAME, kfd, models, render_node};
use crate::model_name;

const VENDOR_ID: u16 = 0x1002;
const BRANDS: &[&str] = &["amd", "instinct", "radeon", "pro", "graphics"];

#[derive(Default)]
struct Gpu<'a> {
    function: Option<Function>,
    nodes: Vec<&'a kfd::Node>,
}

pub fn discover(host: &Host) -> Discovery {
    let topology = kfd::read(host);
    let mut found = Discovery { devices: Vec::new(), problems: topology.problems.clone() };
    let mut gpus = BTreeMap::<Address, Gpu>::new();
    for function in pci::functions(host) {
        if function.driver.as_deref() == Some(KERNEL_DRIVER) {
            gpus.entry(function.address).or_default().function = Some(function.clone());
        } else if function.vendor_id == Some(VENDOR_ID) && function.is_accelerator() {
            let device = Device::pci_gpu(NAME, function.address);
            found.problems.push(Problem::of_device(
                &device,
                "not offered: it is not bound to the amdgpu driver",
            ));
        }
    }
    for node in &topology.gpus {
        let address = parent_of(node, &gpus);
        if gpus.contains_key(&address) || !pci::has_bus(host) {
            gpus.entry(address).or_default().nodes.push(node);
        }
    }
    for (address, gpu) in &gpus {
        let mut device = Device::pci_gpu(NAME, *address);
        if gpu.nodes.len() > 1 || gpu.function.as_ref().and_then(partition_mode).is_some() {
            found.problems.push(Problem::of_device(&device, "not offered: it is split into compute partitions, and only whole GPUs (SPX) are supported"));
            continue;
        }
        describe(host, gpu, &mut device, &mut found.problems);
        device.fault = fault(host, gpu, topology.complete);
        found.add(device);
    }
    make_ids_unique(&mut found.devices);
    found
}

/// Clearing the function bits finds a partition's parent, but is wrong for a virtual function, so
/// the exact matches come first.
fn parent_of(node: &kfd::Node, gpus: &BTreeMap<Address, Gpu>) -> Address {
    let render = node.render_minor.map(|minor| format!("renderD{minor}"));
    let mut functions = gpus.values().filter_map(|gpu| gpu.function.as_ref());
    let owner = functions.find(|function| render.is_some() && render_node(function).ok() == render);
    match owner {
        Some(function) => function.address,
        None if gpus.contains_key(&node.location) => node.location,
        None => Address { function: 0, ..node.location },
    }
}

/// `None` for a whole GPU.
pub fn partition_mode(function: &Function) -> Option<String> {
    fact(&function.dir.join("current_compute_partition"))
        .filter(|mode| ["DPX", "TPX", "QPX", "CPX"].contains(&mode.as_str()))
}

fn describe(host: &Host, gpu: &Gpu, device: &mut Device, problems: &mut Vec<Problem>) {
    let (function, node) = (gpu.function.as_ref(), gpu.nodes.first());
    let name = device.name.clone();
    let mut file = |file: &str| {
        read_fact(&function?.dir.join(file)).unwrap_or_else(|cause| {
            problems.push(Problem {
                device: Some(name.clone()),
                message: format!("cannot read {file}: {cause}"),
            });
            None
        })
    };
    let device_id = function.and_then(|f| f.device_id).or(node.and_then(|n| n.device_id));
    let revision = file("revision").and_then(|text| pci::hex(&text));
    let model = device_id.and_then(|id| models::find(id, revision));

    device.vendor = NAME;
    device.runtime = "rocm";
    device.product = file("product_name").unwrap_or_default();
    device.model = match model.map(|model| model.name) {
        Some("") | None => model_name::from_product(&device.product, BRANDS),
        Some(listed) => listed.to_owned(),
    };
    let reported = node.and_then(|node| node.architecture.as_deref());
    device.architecture =
        reported.or(model.map(|model| model.architecture)).unwrap_or_default().to_owned();
    device.precisions = models::precisions(&device.architecture).to_vec();
    // KFD first: the function's own file fails while the GPU resets.
    let unique_id = node.and_then(|node| node.unique_id).or_else(|| pci::hex(&file("unique_id")?));
    if let Some(id) = unique_id.filter(|id| *id != 0) {
        device.id = format!("{id:016x}");
    }

    let bank = node.and_then(|node| node.memory_bytes);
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
        device.interconnect = Interconnect::Xgmi;
        device.island = Some(format!("xgmi-{hive:016x}"));
    }
    device.ecc = node.is_some_and(|node| node.ecc)
        || function.is_some_and(|f| f.dir.join("ras/umc_err_count").exists());
    device.driver_version =
        lenient_version(&fact(&host.path("/sys/module/amdgpu/version")).unwrap_or_default());
    device.locality = function.map(|function| Locality::of(host, function)).unwrap_or_default();
}

fn fault(host: &Host, gpu: &Gpu, topology_is_complete: bool) -> Option<String> {
    if topology_is_complete && gpu.nodes.is_empty() {
        return Some("it has no KFD node, so ROCm cannot use it".into());
    }
    let function = gpu.function.as_ref().filter(|_| host.has_device_nodes())?;
    match render_node(function) {
        Ok(render) => host.missing_node(&["/dev/kfd".into(), format!("/dev/dri/{render}").into()]),
        Err(error) => Some(error.to_string()),
    }
}

/// Virtual functions of one board can report the same serial.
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
