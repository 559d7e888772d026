//! Intel Gaudi cards on the `habanalabs` driver. A card's compute node admits one process, so only
//! its control node is ever opened.

mod card;
mod catalog;
mod clearing;
mod control;
mod models;
mod network;
mod reset;
mod telemetry;
mod vendor;

use std::collections::BTreeMap;
use std::path::Path;

use polydra_model::host::fact;
use polydra_model::pci::{self, Address, Function, Locality};
use polydra_model::{
    Admission, Context, Device, Discovery, Edits, Family, FamilyInfo, Host, HostError,
    Interconnect, Kind, Memory, Ownership, Reading, Resetting, Sharing, VendorPlugin, VendorStack,
};

use crate::common::sharing::Exclusive;
use crate::common::{Shared, bus, comma_list, listing};
use card::Card;
pub use catalog::CATALOG;
use control::Control;
use models::{BASEBOARD_SLOTS, DRIVERS, NAME, PCIE_CARDS, VENDOR_ID, model_of, stated_model};

#[derive(Default)]
pub struct Gaudi {
    /// The number in the names of each card's nodes, as the last discovery saw it.
    numbers: Shared<BTreeMap<Address, u32>>,
}

impl Family for Gaudi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let mut found = Discovery::default();
        let mut functions = bus::bound(self, host, DRIVERS, &mut found);
        // A hard reset kills every process that has one of the card's nodes open.
        functions.retain(|function| !context.lent.contains(&function.address));
        let mut cards: Vec<_> =
            functions.iter().map(|function| describe(host, function, &mut found)).collect();
        cards.sort_by_key(|(module, _)| *module);
        for (_, mut device) in cards {
            device.vitals.signals.extend(clearing::signal(host));
            found.add(device);
        }
        found.vendor_labels = vendor::labels(host, &functions, &found.devices);
        let number =
            |function: &Function| Some((function.address, Card::find(host, function).ok()?.number));
        let numbers = functions.iter().filter_map(number).collect();
        *self.numbers.lock() = numbers;
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let function = bus::function_of(host, device, DRIVERS)?;
        let interfaces = network::interfaces(&function);
        Ok(Edits { interfaces, ..Edits::of_nodes(host, &Card::find(host, &function)?.nodes())? })
    }

    /// The variables list node numbers and module IDs, which are unrelated, in the same order of
    /// cards.
    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError> {
        let card = |device: &&Device| {
            let card = Card::find(host, &bus::function_of(host, device, DRIVERS)?)?;
            let unknown = || HostError::new(format!("{} does not give its module ID", device.name));
            Ok((card.module_id().ok_or_else(unknown)?, card.number))
        };
        let mut cards = devices.iter().map(card).collect::<Result<Vec<_>, HostError>>()?;
        cards.sort_unstable();
        cards.dedup();
        let numbers = || cards.iter().map(|(_, number)| number);
        let env = [
            ("HABANA_VISIBLE_DEVICES", comma_list(numbers())),
            ("HABANA_VISIBLE_MODULES", comma_list(cards.iter().map(|(module, _)| module))),
            (
                "HL_VISIBLE_DEVICES",
                comma_list(numbers().map(|number| format!("/dev/accel/accel{number}"))),
            ),
        ];
        Ok(Edits {
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
            ..network::files(host)
        })
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let function = bus::function_of(host, device, DRIVERS);
        function.map(|function| telemetry::read(host, &function)).unwrap_or_default()
    }

    fn info(&self) -> FamilyInfo {
        FamilyInfo { health_codes: card::HEALTH_CODES, ..FamilyInfo::default() }
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn resetting(&self) -> Option<&dyn Resetting> {
        Some(&reset::HardReset)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&Exclusive("a Gaudi card admits one process at a time"))
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Gaudi {
    fn owns_function(&self, function: &Function) -> bool {
        function.vendor_id == Some(VENDOR_ID)
    }

    fn identify(&self, function: &Function) -> Option<Device> {
        let listed = model_of(function).map(|model| (model.name, Some(model.gib)));
        Some(Device { kind: Kind::Asic, ..bus::identified(NAME, "intel", function, listed) })
    }

    /// In the old layout its nodes are virtual, and a file names their card.
    fn owns_node(&self, host: &Host, _: &str, parent: Option<&Path>) -> bool {
        let address = parent.and_then(|dir| fact(&dir.join("pci_addr"))?.parse().ok());
        let function = address.and_then(|address| pci::function(host, address));
        function.is_some_and(|function| self.owns_function(&function))
    }
}

impl VendorPlugin for Gaudi {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }

    fn is_given_in(&self, admission: &Admission, device: &Device) -> Option<bool> {
        let number = device.address.and_then(|address| self.numbers.lock().get(&address).copied());
        vendor::is_given_in(admission, number)
    }
}

/// A card's module ID, if it can be read, and the card as a device.
fn describe(host: &Host, function: &Function, found: &mut Discovery) -> (Option<usize>, Device) {
    let mut device = Device {
        vendor: "intel".into(),
        kind: Kind::Asic,
        runtime: "synapse".into(),
        ecc: true,
        driver_version: host.module_version("habanalabs"),
        locality: Locality::of(host, function),
        listing: listing::of(vendor::RESOURCE, function.address),
        ..Device::on_pci(NAME, function.address)
    };
    let card = Card::find(host, function);
    let file = |name: &str| fact(&card.as_ref().ok()?.dir.join(name));
    device.product = file("device_type").unwrap_or_default();
    let model = stated_model(&device.product).or_else(|| model_of(function));
    let stated = device.product.split(' ').next().unwrap_or_default().to_ascii_lowercase();
    device.model = model.map_or(stated, |model| model.name.into());
    device.architecture.clone_from(&device.model);
    device.precisions = model.map(|model| model.precisions.to_vec()).unwrap_or_default();
    device.firmware = file("cpucp_ver").or_else(|| file("fw_os_ver")).unwrap_or_default();
    device.driver_version = file("driver_ver").unwrap_or(device.driver_version);
    let bytes = card.as_ref().ok().and_then(|card| Control::open(host, card).ok()?.memory_bytes());
    device.memory = Memory::on_board(bytes, model.map(|model| model.gib));
    let card = match card {
        Ok(card) => card,
        Err(error) => return (None, Device { fault: Some(error.to_string()), ..device }),
    };
    let module = card.module_id();
    // Without the module ID, no container's variables can be made.
    let unplaced = module.is_none().then(|| "its module ID cannot be read".into());
    device.fault = host.missing_in_dev(&card.nodes()).or(unplaced);
    match card.vitals() {
        Some(vitals) => device.vitals = vitals,
        None => found.lacks_health_source(&mut device, "habanalabs gives no status for it"),
    }
    if let Some(module) =
        module.filter(|_| function.device_id.is_some_and(|id| !PCIE_CARDS.contains(&id)))
    {
        device.interconnect = Interconnect::Link(catalog::ROCE);
        device.island = Some("gaudi".into());
        device.join_groups(module, BASEBOARD_SLOTS, &[2, 4, 8]);
    }
    (module, device)
}
