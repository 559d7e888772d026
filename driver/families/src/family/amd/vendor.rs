//! AMD's device plugin: how it is known, and how it names devices.

use polydra_model::host::link_name;
use polydra_model::pci::Address;
use polydra_model::{Device, Host, Listing, VendorStack};
use serde::Deserialize;

use super::driver::render_node;
use super::gpu::Gpu;
use super::kfd;
use crate::common::listing;

pub const GPU: &str = "amd.com/gpu";

pub static STACK: VendorStack = VendorStack {
    resources: &[
        GPU,
        "amd.com/spx_*",
        "amd.com/dpx_*",
        "amd.com/tpx_*",
        "amd.com/qpx_*",
        "amd.com/cpx_*",
    ],
    sockets: &[
        "amd.com_gpu",
        "amd.com_spx_*",
        "amd.com_dpx_*",
        "amd.com_tpx_*",
        "amd.com_qpx_*",
        "amd.com_cpx_*",
    ],
    images: &["rocm/k8s-device-plugin", "k8s-gpu-dra-driver"],
    other_programs: &["k8s-node-labeller"],
    other_tags: &["labeller*"],
    dra_drivers: &["gpu.amd.com"],
    ..VendorStack::EMPTY
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub naming: Option<Naming>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Naming {
    #[default]
    Single,
    Mixed,
}

pub fn of_whole(naming: Naming, gpu: &Gpu, address: Address) -> Option<Listing> {
    listing::of(&resource(naming, gpu), address)
}

/// The partition that has the PCI function's own nodes is listed by that function's address. Each
/// other partition is listed by its platform device.
pub fn of_partition(
    host: &Host,
    naming: Naming,
    (gpu, address): (&Gpu, Address),
    node: &kfd::Node,
) -> Option<Listing> {
    let render = node.render_node()?;
    let function_node = gpu.function.as_ref().and_then(|function| render_node(function).ok());
    if function_node.map_or(node.location == address, |function_node| function_node == render) {
        return of_whole(naming, gpu, address);
    }
    listing::of(&resource(naming, gpu), platform_of(host, &render)?)
}

/// The listing that a partition will have once its mode is restored. The driver reserves the nodes
/// of all partitions, right after the GPU's own.
pub fn of_lost_partition(
    host: &Host,
    naming: Naming,
    gpu: &Gpu,
    (index, part): (usize, &Device),
) -> Option<Listing> {
    let function = gpu.function.as_ref()?;
    let resource = match naming {
        Naming::Single => GPU.into(),
        Naming::Mixed => format!("amd.com/{}", part.partition.replace('-', "_")),
    };
    if index == 0 {
        return listing::of(&resource, function.address);
    }
    let first: usize = render_node(function).ok()?.strip_prefix("renderD")?.parse().ok()?;
    let platform = platform_of(host, &format!("renderD{}", first.checked_add(index)?));
    listing::of(&resource, platform.filter(|name| name.starts_with("amdgpu_xcp"))?)
}

fn platform_of(host: &Host, render: &str) -> Option<String> {
    link_name(&host.path(format!("/sys/class/drm/{render}/device")))
}

fn resource(naming: Naming, gpu: &Gpu) -> String {
    let modes = gpu.stated_modes().filter(|_| naming == Naming::Mixed);
    modes.map_or(GPU.into(), |modes| format!("amd.com/{modes}"))
}
