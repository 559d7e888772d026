//! The NPUs in Intel's and AMD's processors. They use the host's memory and report no health.

use polydra_model::Precision::{self, *};
use polydra_model::host::fact;
use polydra_model::pci::{self, Function, Locality};
use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Family, Host, HostError, Interconnect, Kind,
    Labels, Listing, Ownership, Reading, Unsupported, VendorPlugin, VendorStack,
};

use crate::catalog::{Catalog, Condition, Conversion, ResourceRule};
use crate::common::history::OwnMemory;
use crate::common::{admission, bus, listing, sensors};

const NAME: &str = "npu";
const DRIVERS: &[&str] = &["intel_vpu", "amdxdna"];
const INTEL: u16 = 0x8086;
const AMD: u16 = 0x1022;

#[derive(Clone, Copy, Default)]
struct Model {
    vendor_id: u16,
    device_id: u16,
    /// `None` if every revision is this model.
    revision: Option<u8>,
    name: &'static str,
    architecture: &'static str,
    precisions: &'static [Precision],
}

const fn intel(device_id: u16, name: &'static str, architecture: &'static str) -> Model {
    Model {
        vendor_id: INTEL,
        device_id,
        revision: None,
        name,
        architecture,
        precisions: &[Fp16, Int8],
    }
}

const fn amd(
    device_id: u16,
    revision: Option<u8>,
    name: &'static str,
    architecture: &'static str,
) -> Model {
    Model { vendor_id: AMD, device_id, revision, name, architecture, precisions: &[Bf16, Int8] }
}

const MODELS: &[Model] = &[
    intel(0x7d1d, "meteorlake", "npu3720"),
    intel(0xad1d, "arrowlake", "npu3720"),
    intel(0x643e, "lunarlake", "npu4000"),
    intel(0xb03e, "pantherlake", "npu5010"),
    intel(0xfd3e, "wildcatlake", "npu5020"),
    intel(0xd71d, "novalake", ""),
    amd(0x1502, None, "npu1", "aie2"),
    amd(0x17f0, Some(0x10), "npu4", "aie2p"),
    amd(0x17f0, Some(0x11), "npu5", "aie2p"),
    amd(0x17f0, Some(0x20), "npu6", "aie2p"),
];

const INTEL_RESOURCE: &str = "npu.intel.com/accel";

pub const CATALOG: Catalog = Catalog {
    vendors: &["intel", "amd"],
    runtimes: &["openvino", "xrt"],
    class_resources: &[INTEL_RESOURCE],
    resource_pattern: Some("[gn]pu[.]intel[.]com/"),
    conversion: Conversion {
        resource: |name| (name == INTEL_RESOURCE).then_some(Ok(ResourceRule::LOOSE)),
        label: |_, key, value| {
            let is_present = key == "intel.feature.node.kubernetes.io/npu" && value == "true";
            is_present.then_some(Condition::Implied)
        },
        ..Conversion::NONE
    },
    ..Catalog::new(NAME)
};

/// AMD has no plugin for its NPUs.
static INTEL_STACK: VendorStack = VendorStack {
    resources: &[INTEL_RESOURCE],
    sockets: &["npu.intel.com-*"],
    images: &["intel-npu-plugin"],
    ..VendorStack::EMPTY
};

#[derive(Default)]
pub struct Npu {
    own_memory: OwnMemory,
}

impl Family for Npu {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, _: &Context) -> Discovery {
        let mut found = Discovery::default();
        for function in bus::bound(self, host, DRIVERS, &mut found) {
            let device = describe(host, &function);
            found.add(Device { listing: listing_of(&function, &device), ..device });
        }
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        Edits::of_nodes(host, &[node(&bus::function_of(host, device, DRIVERS)?)?])
    }

    /// Intel's driver keeps its two counts itself, so reading them wakes nothing.
    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let Ok(function) = bus::function_of(host, device, DRIVERS) else {
            return Reading::default();
        };
        let mut reading = sensors::of_any(&function);
        let mut file = |name| sensors::read_raw(&mut reading, name, &function.dir.join(name));
        let (busy, used) = (file("npu_busy_time_us"), file("npu_memory_utilization"));
        Reading {
            busy_seconds: busy.map(|microseconds| microseconds as f64 / 1e6),
            memory_used_bytes: used.map(|used| self.own_memory.taken_from(&device.name, used)),
            ..reading
        }
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Npu {
    fn owns_function(&self, function: &Function) -> bool {
        function.is_bound_to(DRIVERS) || models_of(function).next().is_some()
    }
}

impl VendorPlugin for Npu {
    fn stack(&self) -> &'static VendorStack {
        &INTEL_STACK
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        (admission.resource == INTEL_RESOURCE && admission::has_replica_of(admission, device))
            .then_some(true)
    }

    fn refuse_takeover(&self, _: &Labels, admission: &Admission) -> Option<Unsupported> {
        admission::refuse_replicas(admission).filter(|_| admission.resource == INTEL_RESOURCE)
    }
}

fn models_of(function: &Function) -> impl Iterator<Item = &'static Model> {
    let ids = function.vendor_id.zip(function.device_id);
    MODELS.iter().filter(move |model| ids == Some((model.vendor_id, model.device_id)))
}

fn node(function: &Function) -> Result<String, HostError> {
    let number = bus::accel_number(function)
        .ok_or_else(|| HostError::new("its driver has not created its node"))?;
    Ok(format!("accel/accel{number}"))
}

fn listing_of(function: &Function, device: &Device) -> Option<Listing> {
    if function.vendor_id == Some(AMD) {
        return listing::of_polydra(NAME, device);
    }
    listing::of(INTEL_RESOURCE, format!("accel{}-0", bus::accel_number(function)?))
}

fn describe(host: &Host, function: &Function) -> Device {
    let file = |name| fact(&function.dir.join(name));
    let revision = file("revision").and_then(|text| pci::hex(&text));
    let model =
        models_of(function).find(|model| model.revision.is_none() || model.revision == revision);
    let Model { name: model, architecture, precisions, .. } = model.copied().unwrap_or_default();
    let (vendor, runtime) =
        if function.vendor_id == Some(AMD) { ("amd", "xrt") } else { ("intel", "openvino") };
    Device {
        vendor: vendor.into(),
        kind: Kind::Npu,
        model: model.into(),
        product: file("vbnv").unwrap_or_default(),
        architecture: architecture.into(),
        runtime: runtime.into(),
        precisions: precisions.to_vec(),
        interconnect: Interconnect::None,
        driver_version: host.module_version(function.driver.as_deref().unwrap_or_default()),
        firmware: file("fw_version").unwrap_or_default(),
        locality: Locality::of(host, function),
        fault: node(function)
            .map_or_else(|error| Some(error.to_string()), |node| host.missing_in_dev(&[node])),
        ..Device::on_pci(NAME, function.address)
    }
}
