//! AWS Inferentia and Trainium chips on the `neuron` driver. A chip's number is its place in the
//! host's ring or torus, and has nothing to do with its PCI address.

mod address;
mod catalog;
mod chip;
mod clearing;
mod cores;
mod efa;
mod models;
mod offer;
mod reset;
mod settings;
mod size;
mod telemetry;
mod ultraserver;
mod vendor;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use polydra_model::host::fact;
use polydra_model::pci::{self, Address, Function, Locality};
use polydra_model::{
    Admission, ClaimSetting, ClaimSettings, Clearing, Context, Device, Discovery, Edits, Family,
    FamilyInfo, Host, HostError, Interconnect, Kind, Memory, Ownership, Partitioning, Problem,
    Reading, Reason, Resetting, Severity, Sharing, Signal, Tuning, Unsupported, VendorPlugin,
    VendorStack, physical_name,
};

use crate::common::sharing::Exclusive;
use crate::common::{Section, Shared, bus, comma_list, names};
pub use catalog::CATALOG;
use chip::{Chip, NAME};
use cores::{Core, HostSize};
use models::Wiring;
use offer::Offer;
pub use settings::Settings;
use ultraserver::UltraServer;

const DRIVERS: &[&str] = &["neuron-driver"];

/// What the last discovery saw.
#[derive(Clone, Default)]
struct Layout {
    /// Each chip's number and address, by its device's name.
    chips: BTreeMap<String, (usize, Option<Address>)>,
    instance: String,
    size: usize,
    wiring: Wiring,
    /// The number of logical cores on a chip, or 0 if it is unknown.
    cores_per_chip: usize,
    core_size: HostSize,
}

impl Layout {
    /// The number of the device's chip.
    fn number(&self, device: &Device) -> Option<usize> {
        self.chips.get(physical_name(&device.name)).map(|(number, _)| *number)
    }
}

pub struct Neuron {
    settings: Section<Settings>,
    layout: Shared<Layout>,
}

impl Neuron {
    pub fn new(settings: Section<Settings>) -> Self {
        Self { settings, layout: Shared::default() }
    }

    /// How many chips the host should have. Chips that have failed still take up their places, so a
    /// host never shrinks while it has any.
    fn size(&self, host: &Host, instance: &str, seen: usize) -> usize {
        let stated = size::stated(host, instance).unwrap_or(0).max(seen);
        let last = self.layout.lock();
        if seen > 0 && last.instance == instance { stated.max(last.size) } else { stated }
    }

    /// Names a chip. It must get the same name whatever can be read of it today, or two claims
    /// could hold it.
    fn identify(&self, host: &Host, chip: &Chip) -> Result<Device, String> {
        let serial = chip.serial();
        // Its firmware gives the serial number, and may be silent during a reset.
        let remembered = || {
            let layout = self.layout.lock();
            let (name, _) = layout.chips.iter().find(|(_, (number, _))| *number == chip.number)?;
            name.strip_prefix("neuron-").map(str::to_owned)
        };
        let is_silent = serial.is_err();
        let Some(serial) = serial.or_else(|cause| remembered().map(Some).ok_or(cause))? else {
            let address = address::query(host, chip).map_err(|cause| {
                format!("it has no serial number, and its address cannot be read: {cause}")
            })?;
            return Ok(Device::on_pci(NAME, address));
        };
        let mut device = Device::new(NAME, &serial);
        let silence = Signal::fatal(Reason::Hardware, "no-answer", "its firmware does not answer");
        device.vitals.partial = is_silent;
        device.vitals.signals.extend(is_silent.then(|| silence.of_severity(Severity::Passing)));
        let known = self.layout.lock().chips.get(&device.name).and_then(|(_, address)| *address);
        let address = known.or_else(|| address::query(host, chip).ok());
        Ok(Device { address, interconnect: Interconnect::Pcie, ..device })
    }

    /// The device's chip, under the number that it has now.
    fn chip_of(&self, host: &Host, device: &Device) -> Result<Chip, HostError> {
        self.chip_named(host, physical_name(&device.name))
    }

    fn chip_named(&self, host: &Host, name: &str) -> Result<Chip, HostError> {
        let is_same_chip =
            |chip: &Chip| self.identify(host, chip).is_ok_and(|now| now.name == name);
        let last = self.layout.lock().chips.get(name).map(|(number, _)| Chip::at(host, *number));
        let chip =
            last.filter(is_same_chip).or_else(|| Chip::all(host).into_iter().find(is_same_chip));
        chip.ok_or_else(|| HostError::new("the neuron driver no longer lists it"))
    }
}

impl Family for Neuron {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let mut found = Discovery::default();
        let (functions, chips) = (bus::bound(self, host, DRIVERS, &mut found), Chip::all(host));
        let instance = fact(&host.path("/sys/class/dmi/id/product_name")).unwrap_or_default();
        let unbound = found.problems.len();
        let seen = (functions.len() + unbound).max(chips.last().map_or(0, |chip| chip.number + 1));
        let size = self.size(host, &instance, seen);
        if chips.len() + unbound < size {
            let shortfall = format!("the neuron driver shows {} of {size} chips", chips.len());
            found.problems.push(Problem::of_family(shortfall));
        }
        let core_size = HostSize::read(host);
        let mut layout =
            Layout { instance: instance.clone(), size, core_size, ..Layout::default() };
        let settings = self.settings.get();
        let server = UltraServer::find(host, &settings).filter(|_| size > 0);
        for chip in &chips {
            let mut device = match self.identify(host, chip) {
                Ok(device) if !layout.chips.contains_key(&device.name) => device,
                refused => {
                    let cause = refused
                        .err()
                        .unwrap_or_else(|| "another chip has the same serial number".into());
                    found.problems.push(Problem::of_family(format!(
                        "{} is not offered: {cause}",
                        chip.node()
                    )));
                    continue;
                }
            };
            layout.wiring = describe(host, chip, size, &mut device, &mut found);
            efa::pair(host, &instance, (chip.number, size), &mut device);
            device.fabric = server.as_ref().map(|server| names::fabric("ultraserver", &server.id));
            layout.chips.insert(device.name.clone(), (chip.number, device.address));
            found.event_files.extend(chip.event_file());
            let count = cores::per_chip(&layout.core_size, &device.product);
            if let Some(fault) = layout.core_size.fault_for(&device) {
                let message = format!("a claim for it must set {}: {fault}", cores::SIZE.name);
                found.problems.push(Problem::of_device(&device, message));
            }
            layout.cores_per_chip = *count.as_ref().unwrap_or(&layout.cores_per_chip);
            let offer = Offer { place: (chip.number, size), wiring: layout.wiring, count };
            offer.add(device, settings.resource, context, &mut found);
        }
        found.vendor_labels = ultraserver::labels(host);
        let closes =
            chips.first().and_then(Chip::neighbours).is_some_and(|ends| ends.contains(&(size - 1)));
        found.topology = match layout.wiring {
            Wiring::Ring if closes => Some("ring".into()),
            Wiring::Torus if size > 1 => Some("torus".into()),
            _ => None,
        };
        // Holders are served from the last layout while the driver shows nothing.
        if !layout.chips.is_empty() {
            *self.layout.lock() = layout;
        }
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        Edits::of_nodes(host, &[self.chip_of(host, device)?.node()])
    }

    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError> {
        let core = devices.iter().find_map(|device| Some((device, Core::of(device)?)));
        let (mut env, mut count) = (BTreeMap::new(), devices.len());
        if let Some((sample, _)) = core {
            let numbered =
                devices.iter().map(|device| Ok((*device, self.chip_of(host, device)?.number)));
            let indexes = cores::indexes(&numbered.collect::<Result<Vec<_>, HostError>>()?);
            (env, count) = (cores::env(sample, &indexes), indexes.len());
        }
        let on_host = self.layout.lock().size * core.map_or(1, |(_, core)| core.per_chip);
        if count == on_host {
            env.extend(ultraserver::env(host, &self.settings.get())?);
        }
        Ok(Edits { env, ..Edits::default() })
    }

    /// Cores must be consecutive, and their chips a legal set too.
    fn refuse_set(&self, devices: &[&Device]) -> Option<Unsupported> {
        let layout = self.layout.lock();
        let numbered = devices.iter().filter_map(|device| Some((*device, layout.number(device)?)));
        let numbered = Vec::from_iter(numbered);
        let indexes = cores::indexes(&numbered);
        if let Some(refusal) = cores::refuse_mix(devices).or_else(|| cores::refuse(&indexes)) {
            return Some(Unsupported::new(refusal));
        }
        let numbers = Vec::from_iter(BTreeSet::from_iter(numbered.iter().map(|(_, chip)| *chip)));
        let rule = layout.wiring.broken_rule(&numbers, layout.size)?;
        Some(Unsupported::new(format!(
            "the Neuron runtime needs connected chips, and {} are not: {rule}",
            comma_list(numbers)
        )))
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let chip = self.layout.lock().number(device).map(|number| Chip::at(host, number));
        chip.map(|chip| telemetry::read(&chip, Core::of(device))).unwrap_or_default()
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo {
            attributes: &efa::ATTRIBUTES,
            health_codes: chip::HEALTH_CODES,
            ..FamilyInfo::default()
        }
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn partitioning(&self) -> Option<&dyn Partitioning> {
        Some(self)
    }

    fn resetting(&self) -> Option<&dyn Resetting> {
        Some(self)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&Exclusive(
            "a NeuronCore belongs to one process at a time; to offer single cores, use partitions \
             with onDemand: true",
        ))
    }

    fn clearing(&self) -> Option<&dyn Clearing> {
        Some(self)
    }

    fn tuning(&self) -> Option<&dyn Tuning> {
        Some(self)
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

/// A chip's cores always exist, so there is nothing to arrange.
impl Partitioning for Neuron {
    fn changes_hardware(&self) -> bool {
        false
    }
}

impl Clearing for Neuron {
    fn clear(&self, host: &Host, device: &str) -> Result<(), HostError> {
        // A core is named only while another of its chip is held, and a scrub would hit both.
        if device != physical_name(device) {
            return Ok(());
        }
        clearing::clear(host, &self.chip_named(host, device)?)
    }
}

impl Tuning for Neuron {
    fn claim_settings(&self) -> &'static [ClaimSetting] {
        &[cores::SIZE]
    }

    fn settings_env(
        &self,
        device: &Device,
        settings: &ClaimSettings,
    ) -> Result<BTreeMap<String, String>, Unsupported> {
        cores::size_env(device, settings, &self.layout.lock().core_size).map_err(Unsupported::new)
    }
}

impl Ownership for Neuron {
    fn owns_function(&self, function: &Function) -> bool {
        models::is_chip(function)
    }

    fn identify(&self, function: &Function) -> Option<Device> {
        Some(Device { kind: Kind::Asic, ..bus::identified(NAME, "aws", function, None) })
    }

    fn owns_node(&self, _: &Host, name: &str, _: Option<&Path>) -> bool {
        name.starts_with(NAME)
    }
}

impl VendorPlugin for Neuron {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        let layout = self.layout.lock();
        let (number, count) = (layout.number(device)?, layout.cores_per_chip);
        let core = Core::of(device).map(|core| core.index(number));
        vendor::is_given_in(admission, number, number * count..(number + 1) * count, core)
    }
}

fn describe(
    host: &Host,
    chip: &Chip,
    size: usize,
    device: &mut Device,
    found: &mut Discovery,
) -> Wiring {
    device.vendor = "aws".into();
    device.kind = Kind::Asic;
    device.runtime = NAME.into();
    device.product = chip.product();
    device.model = device.product.to_ascii_lowercase();
    device.driver_version = host.module_version(NAME);
    let function = device.address.and_then(|address| pci::function(host, address));
    device.locality = function.map(|function| Locality::of(host, &function)).unwrap_or_default();
    device.fault = host.missing_in_dev(&[chip.node()]);
    chip.examine(&mut device.vitals);
    device.vitals.signals.extend(clearing::signal(&device.product));
    let model = models::find(&device.product);
    if let Some(model) = model {
        device.architecture = model.target.into();
        device.memory = Memory::on_board(None, Some(model.gib));
        device.precisions = model.precisions.to_vec();
        device.ecc = model.ecc;
    }
    if let Some(file) = chip.missing_health_file(device.ecc) {
        found.lacks_health_source(device, format!("the neuron driver gives no {file} for it"));
    }
    let wiring = model.map(|model| model.wiring).unwrap_or_default();
    // Older drivers show the links only to root.
    if chip.neighbours().map_or(size > 1, |neighbours| !neighbours.is_empty()) {
        device.interconnect = Interconnect::Link(catalog::NEURON_LINK);
        device.island = Some("neuronlink".into());
        device.join_groups(chip.number, size, wiring.group_sizes());
    }
    wiring
}
