//! Intel GPUs on the `i915` and `xe` drivers, and their virtual functions.

mod catalog;
mod driver;
mod health;
mod integrated;
mod memory;
mod models;
mod probe;
mod split;
mod telemetry;
mod vendor;

use std::collections::BTreeMap;
use std::io;

use polydra_model::host::{entry_names, fact, numbered};
use polydra_model::pci::{Address, Function, Locality};
use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Family, FamilyInfo, Host, HostError,
    Interconnect, Kind, Labels, Memory, MemoryLimits, Ownership, Partitioning, Reading, Sharing,
    Unsupported, VendorPlugin, VendorStack,
};

use crate::common::{Shared, admission, bus, dmem, sensors};
pub use catalog::CATALOG;
use driver::{DRIVERS, NAME, VENDOR_ID, card_dir};
use split::{Splitter, virtual_functions};
use telemetry::Telemetry;

const INTEGRATED: Address = Address { domain: 0, bus: 0, device: 2, function: 0 };

/// The size of each GPU's memory, by its address and device ID.
type Sizes = BTreeMap<(Address, Option<u16>), u64>;

#[derive(Default)]
pub struct IntelGpu {
    /// What the ioctl last gave, so that a sleeping GPU is woken only once.
    sizes: Shared<Sizes>,
    splitter: Splitter,
    telemetry: Telemetry,
}

impl Family for IntelGpu {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        self.splitter.changes.observe(host, context, |host| self.find(host, context))
    }

    /// It sets no `ZE_AFFINITY_MASK`, because the nodes alone decide what the container sees.
    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let function = bus::function_of(host, device, DRIVERS)?;
        if !numbered(&function.dir, "virtfn").is_empty() {
            return Err(HostError::new("it has been split into virtual functions"));
        }
        let mut edits = Edits::of_nodes(host, &nodes(&function)?)?;
        bus::link_by_path(&mut edits, function.address);
        Ok(edits)
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let function = bus::function_of(host, device, DRIVERS);
        function.map(|function| self.telemetry.read(host, device, &function)).unwrap_or_default()
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo { health_codes: health::CODES, ..FamilyInfo::default() }
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn partitioning(&self) -> Option<&dyn Partitioning> {
        Some(&self.splitter)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(self)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for IntelGpu {
    fn owns_function(&self, function: &Function) -> bool {
        function.vendor_id == Some(VENDOR_ID)
            && function.class.is_some_and(|class| class >> 16 == 0x03)
    }

    fn identify(&self, function: &Function) -> Option<Device> {
        // A virtual function has its GPU's ID, and only a part of its memory.
        let is_whole = !function.dir.join("physfn").exists();
        let model = function.device_id.and_then(model_of);
        let listed = model.map(|model| (model.name, model.gib.filter(|_| is_whole)));
        let is_integrated = model.is_some_and(|model| model.chip.integrated);
        let kind = if is_integrated { Kind::Igpu } else { Kind::Gpu };
        Some(Device { kind, ..bus::identified(NAME, "intel", function, listed) })
    }
}

impl Sharing for IntelGpu {
    fn memory_limits(&self) -> Option<&dyn MemoryLimits> {
        Some(&dmem::Dmem)
    }
}

impl VendorPlugin for IntelGpu {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        vendor::is_given_in(admission, device)
    }

    fn refuse_takeover(&self, _: &Labels, admission: &Admission) -> Option<Unsupported> {
        admission::refuse_replicas(admission)
            .filter(|_| vendor::STACK.has_resource(&admission.resource))
    }
}

impl IntelGpu {
    fn find(&self, host: &Host, context: &Context) -> Discovery {
        let mut found = Discovery::default();
        let functions = bus::bound(self, host, DRIVERS, &mut found);
        let mut sizes = Sizes::new();
        // A virtual function is recognized by its link to its parent or by the parent's link to it.
        // If one unreadable link could hide that, it would be offered under two names.
        let linked = Vec::from_iter(
            functions.iter().flat_map(virtual_functions).flat_map(|(_, address)| address),
        );
        let is_physical = |function: &&Function| {
            !function.dir.join("physfn").exists() && !linked.contains(&function.address)
        };
        for function in functions.iter().filter(is_physical) {
            let whole = self.describe(host, function, &mut sizes, &mut found);
            match self.splitter.follow(host, context, (&whole, function), &mut found) {
                Ok(lost) if lost.is_empty() => {}
                Ok(lost) => {
                    lost.into_iter().for_each(|part| found.add(part));
                    continue;
                }
                Err(cause) => {
                    found.withhold(&whole, cause);
                    continue;
                }
            }
            let count = fact(&function.dir.join("sriov_numvfs"));
            let parts = virtual_functions(function);
            if parts.is_empty() && count.is_none_or(|count| count == "0") {
                found.add(whole);
                continue;
            }
            let before = found.devices.len();
            for (index, address) in parts {
                if let Some(vf) = functions.iter().find(|vf| Some(vf.address) == address) {
                    let part = self.describe_vf(
                        host,
                        (&whole, function),
                        (index, vf),
                        &mut sizes,
                        &mut found,
                    );
                    found.add(part);
                }
            }
            // A family with no device is not served, and its layout would wait for ever.
            if found.devices.len() == before && found.layouts_due.contains_key(&whole.name) {
                found.add(Device { only_in_parts: true, ..whole });
            }
        }
        *self.sizes.lock() = sizes;
        for device in &mut found.devices {
            device.can_limit_memory = device.kind == Kind::Gpu && dmem::can_limit(host, device);
        }
        found.vendor_labels = vendor::labels(&functions);
        found
    }

    fn describe(
        &self,
        host: &Host,
        function: &Function,
        sizes: &mut Sizes,
        found: &mut Discovery,
    ) -> Device {
        let model = function.device_id.and_then(model_of);
        let (bytes, refusal) = self.ask_driver(host, function, sizes);
        let mut device = Device {
            vendor: "intel".into(),
            runtime: "oneapi".into(),
            driver_version: host.module_version(function.driver.as_deref().unwrap_or_default()),
            firmware: firmware(function).unwrap_or_default(),
            locality: Locality::of(host, function),
            fault: fault(host, function),
            listing: vendor::listing(function),
            ..Device::on_pci(NAME, function.address)
        };
        health::examine(function, refusal, &mut device, found);
        if let Some(model) = model {
            device.model = model.name.into();
            device.product = model.product.into();
            device.architecture = model.chip.architecture.into();
            device.precisions = model.chip.precisions.to_vec();
            device.ecc = model.chip.ecc;
        }
        if model.map_or(function.address == INTEGRATED || bytes == Some(0), |model| {
            model.chip.integrated
        }) {
            device.kind = Kind::Igpu;
            device.interconnect = Interconnect::None;
            return device;
        }
        let stated = || fact(&card_dir(function)?.join("lmem_total_bytes"))?.parse().ok();
        device.memory = Memory::on_board(bytes.or_else(stated), model.and_then(|model| model.gib));
        // Sysfs names each end of the fabric but no link, so only boards that wire all their
        // modules together count.
        let is_fabric = |name: &String| name.starts_with("i915.iaf.") || name.starts_with("iaf.");
        if model.is_some_and(|model| model.on_baseboard)
            && entry_names(&function.dir).iter().any(is_fabric)
        {
            device.interconnect = Interconnect::Link(catalog::XE_LINK);
            device.island = Some("xelink".into());
        }
        device
    }

    fn describe_vf(
        &self,
        host: &Host,
        (whole, parent): (&Device, &Function),
        (index, vf): (u32, &Function),
        sizes: &mut Sizes,
        found: &mut Discovery,
    ) -> Device {
        let (bytes, refusal) = self.ask_driver(host, vf, sizes);
        // Only Intel's out-of-tree i915 has these files, one for each tile.
        let quota = || {
            let dir = card_dir(parent)?.join(format!("prelim_iov/vf{}", u64::from(index) + 1));
            let of_tile =
                |tile: &String| fact(&dir.join(tile).join("lmem_quota"))?.parse::<u64>().ok();
            entry_names(&dir).iter().filter_map(of_tile).reduce(u64::saturating_add)
        };
        let mut part = whole.part(split::PROFILE, &index.to_string());
        part.id = vf.address.to_string();
        part.address = Some(vf.address);
        part.memory = Memory::on_board(bytes.or_else(quota), None);
        part.fault = fault(host, vf);
        part.listing = vendor::listing(vf);
        health::examine(vf, refusal, &mut part, found);
        if part.island.take().is_some() {
            part.interconnect = Interconnect::Pcie;
        }
        part
    }

    /// The size of the GPU's memory, and the error if the driver refused to tell it. That error is
    /// a sign of the GPU's health.
    fn ask_driver(
        &self,
        host: &Host,
        function: &Function,
        sizes: &mut Sizes,
    ) -> (Option<u64>, Option<io::Error>) {
        let key = (function.address, function.device_id);
        let known = self.sizes.lock().get(&key).copied();
        // A sleeping GPU need not be asked about its health, because the driver keeps a wedged one
        // awake.
        let sleeps = sensors::sleeps(&function.dir);
        let answer = (known.is_none() || !sleeps).then(|| memory::query(host, function));
        let bytes = answer.as_ref().and_then(|answer| Some(answer.as_ref().ok()?.bytes)).or(known);
        sizes.extend(bytes.map(|bytes| (key, bytes)));
        (bytes, answer.and_then(Result::err))
    }
}

fn model_of(device_id: u16) -> Option<&'static models::Model> {
    models::DISCRETE
        .iter()
        .chain(integrated::MODELS)
        .find(|model| model.device_ids.contains(&device_id))
}

fn nodes(function: &Function) -> Result<Vec<String>, HostError> {
    let names = function.drm_nodes();
    if !names.iter().any(|name| name.starts_with("renderD")) {
        return Err(HostError::new("its driver has not created its render node"));
    }
    Ok(names.iter().map(|name| format!("dri/{name}")).collect())
}

fn fault(host: &Host, function: &Function) -> Option<String> {
    let fault = nodes(function)
        .map_or_else(|error| Some(error.to_string()), |nodes| host.missing_in_dev(&nodes));
    fault.filter(|_| host.has_device_nodes())
}

/// The running firmware's version, from the first of three lines like `0:203.0.0.1519`.
fn firmware(function: &Function) -> Option<String> {
    let interface =
        entry_names(&function.dir).into_iter().find(|name| name.contains(".mei-gscfi."))?;
    let dir = function.dir.join(interface).join("mei");
    let versions = fact(&dir.join(entry_names(&dir).first()?).join("fw_ver"))?;
    Some(versions.lines().next()?.split_once(':')?.1.to_owned())
}
