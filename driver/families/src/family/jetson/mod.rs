//! The GPU of an NVIDIA Jetson. The board's own CSV files list what a container needs.

mod csv;
mod edits;
mod telemetry;

use std::path::Path;

use polydra_model::host::{fact, field};

use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Family, Host, HostError, Kind, Labels, Memory,
    Ownership, Problem, Reading, Sharing, Unsupported, VendorPlugin, VendorStack,
};

use crate::catalog::Catalog;
use crate::common::listing;
use crate::common::sharing::FrameworkLimits;
use crate::family::cuda::{self, JETSON_RELEASE, is_jetson, takeover, vendor};

const NAME: &str = "jetson";

const DEVICE_TREE: &str = "/sys/firmware/devicetree/base";
/// The GPU's own node in each generation. A board has one of them.
const GPU_NODES: &[&str] = &["nvgpu/igpu0/ctrl", "nvhost-ctrl-gpu", "nvidia0"];

struct Model {
    /// The chip's name in the device tree.
    chip: &'static str,
    name: &'static str,
    capability: (i32, i32),
}

const MODELS: &[Model] = &[
    Model { chip: "nvidia,tegra210", name: "tx1", capability: (5, 3) },
    Model { chip: "nvidia,tegra186", name: "tx2", capability: (6, 2) },
    Model { chip: "nvidia,tegra194", name: "xavier", capability: (7, 2) },
    Model { chip: "nvidia,tegra234", name: "orin", capability: (8, 7) },
    Model { chip: "nvidia,tegra264", name: "thor", capability: (11, 0) },
];

/// A Jetson shares its resource and its plugin with the family `nvidia`, whose catalog lists them.
pub const CATALOG: Catalog = Catalog {
    vendors: &["nvidia"],
    runtimes: &["cuda"],
    probe: Some(&cuda::PROBE),
    ..Catalog::new(NAME)
};

pub struct Jetson;

impl Family for Jetson {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, _: &Context) -> Discovery {
        let mut found = Discovery::default();
        if !is_jetson(host) {
            return found;
        }
        let property = |name: &str| fact(&host.path(DEVICE_TREE).join(name)).unwrap_or_default();
        let mut device = Device {
            vendor: "nvidia".into(),
            kind: Kind::Igpu,
            product: property("model"),
            runtime: "cuda".into(),
            memory: Memory::from_host(host.memory_bytes()),
            driver_version: release(host).unwrap_or_default(),
            listing: listing::of(vendor::GPU, "tegra"),
            ..Device::new(NAME, "soc")
        };
        device.id = Some(property("serial-number"))
            .filter(|serial| !serial.is_empty())
            .unwrap_or(device.id);
        let compatible = property("compatible");
        if let Some(model) =
            MODELS.iter().find(|model| compatible.split('\0').any(|name| name == model.chip))
        {
            device.model = model.name.into();
            cuda::set_capability(&mut device, model.capability);
        }
        let lists = csv::read(host);
        let skipped = lists.iter().flat_map(|lists| &lists.problems);
        found.problems.extend(skipped.map(|problem| Problem::of_device(&device, problem)));
        device.fault = lists.err().map(|error| error.to_string()).or_else(|| missing_gpu(host));
        found.add(device);
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        if let Some(fault) = missing_gpu(host) {
            return Err(HostError::new(fault));
        }
        let mut entries = csv::read(host)?.entries;
        // Programs take this file for the sign of a Jetson, and no list names it.
        entries.push((csv::Entry::Library, JETSON_RELEASE.into()));
        let mut edits = edits::of_lists(host, &entries)?;
        edits::allow_newer_cuda(&mut edits, &device.model, &device.driver_version);
        Ok(edits)
    }

    fn telemetry(&self, host: &Host, _: &Device) -> Reading {
        telemetry::read(host)
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&FrameworkLimits)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Jetson {
    /// Render nodes count, because the CSV files give the GPU's holder all of them.
    fn owns_node(&self, host: &Host, name: &str, _: Option<&Path>) -> bool {
        ["nvgpu/", "nvhost-", "nvmap"].iter().any(|prefix| name.starts_with(prefix))
            || (name.starts_with("dri/renderD") && is_jetson(host))
    }
}

impl VendorPlugin for Jetson {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }

    /// A board has one GPU, so any name that the plugin gave means that one.
    fn is_given_in(&self, admission: &Admission, _: &Device) -> Option<bool> {
        let names = takeover::names(admission);
        (!names.is_empty()).then(|| !takeover::is_monitor(&names))
    }

    fn refuse_takeover(&self, labels: &Labels, admission: &Admission) -> Option<Unsupported> {
        takeover::refuse(labels, admission).map(Unsupported::new)
    }
}

fn missing_gpu(host: &Host) -> Option<String> {
    let is_missing = GPU_NODES.iter().all(|node| host.missing_in_dev(&[node]).is_some());
    is_missing.then(|| format!("/dev has none of {}", GPU_NODES.join(", ")))
}

/// The L4T release. A file that starts with `# R36 (release), REVISION: 4.3` gives 36.4.3.
fn release(host: &Host) -> Option<String> {
    let text = fact(&host.path(host.resolve(JETSON_RELEASE).ok()?))?;
    let major = text.strip_prefix("# R")?.split(' ').next()?;
    let revision = text.split(", ").find_map(|part| field(part, "REVISION", ':'))?;
    Some(format!("{major}.{revision}"))
}
