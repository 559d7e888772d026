//! Any other device, as the node config declares it. A declaration can be wrong or can change, so
//! this family also checks that no hardware gets a second name.

mod declaration;
mod edits;
mod hardware;
mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use polydra_model::pci::{self, Locality};
use polydra_model::{
    Context, Device, Discovery, Edits, Family, Host, HostError, Listing, Memory, Problem, Reading,
    dns_label, is_of_family,
};

use crate::catalog::Catalog;
use crate::common::{Section, Shared, listing, names, sensors};
use crate::family::cpu;
pub use declaration::Declaration;
use declaration::Fields;
use edits::Owners;
use hardware::{Hardware, Matched};

const NAME: &str = "custom";
const MAX_NAME_BYTES: usize = 63;

/// The admin chooses every name of a declared device, so none is known in advance.
pub const CATALOG: Catalog = Catalog::new(NAME);

pub struct Custom {
    built_in: Vec<Arc<dyn Family>>,
    settings: Section<Vec<Declaration>>,
    /// The declaration of each device that the last discovery found, or that was held then.
    declared: Shared<Declared>,
}

type Declared = BTreeMap<String, Fields>;

impl Custom {
    pub fn new(built_in: Vec<Arc<dyn Family>>, settings: Section<Vec<Declaration>>) -> Self {
        Self { built_in, settings, declared: Shared::default() }
    }

    fn owner_of(&self, host: &Host, hardware: &Hardware) -> Option<&'static str> {
        let owns = |family: &&Arc<dyn Family>| {
            let pair = family.ownership().zip(hardware.function.as_ref());
            pair.is_some_and(|(ownership, function)| ownership.owns_function(function))
        };
        let by_node =
            || hardware.nodes.iter().find_map(|name| node::owner(host, &self.built_in, name));
        self.built_in.iter().find(owns).map(|family| family.name()).or_else(by_node)
    }

    fn current(&self) -> Vec<Fields> {
        self.settings.get().into_iter().map(|Declaration(fields)| fields).collect()
    }

    /// Lists a device under its model, unless that would put it in another family's resource.
    fn listing(&self, device: &Device) -> Option<Listing> {
        let model = dns_label(&device.model);
        let is_taken =
            model == cpu::NAME || self.built_in.iter().any(|other| other.name() == model);
        match device.model.as_str() {
            "" => listing::of_polydra(NAME, device),
            _ if is_taken => listing::of_polydra(&format!("{NAME}-{model}"), device),
            model => listing::of_polydra(model, device),
        }
    }
}

impl Family for Custom {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let (mut kept, current) = (self.declared.lock().clone(), self.current());
        kept.retain(|name, _| context.held.contains(name));
        let matches = matches(host, &kept, &current);
        let owners = Owners { host, built_in: &self.built_in, custom: &matches };
        let declarations = kept.values().chain(&current).map(|fields| fields.r#match.key());
        let mut found = Discovery { declarations: declarations.collect(), ..Discovery::default() };
        let patterns = current.iter().flat_map(|fields| &fields.r#match.node);
        let failures = patterns.filter_map(|pattern| hardware::expand(host, pattern).err());
        found.problems.extend(failures.map(Problem::of_family));
        // After a restart nothing says which nodes a held device had, once it is no longer
        // declared.
        let is_undeclared = |held: &&String| {
            is_of_family(held, NAME)
                && !kept.contains_key(*held)
                && !matches.iter().any(|matched| matched.device.name == **held)
                && is_present(host, held)
        };
        let undeclared = context.held.iter().find(is_undeclared);
        let (mut offered, mut taken) = (Declared::new(), BTreeSet::new());
        for matched @ Matched { device, hardware, fields } in &matches {
            if offered.contains_key(&device.name) {
                continue;
            }
            if let Some(family) = self.owner_of(host, hardware) {
                found.withhold(device, format!("it belongs to the {family} family"));
            } else if let Some(node) = hardware.nodes.iter().find(|node| taken.contains(*node)) {
                found.withhold(device, format!("/dev/{node} belongs to another device"));
            } else if let Some(held) = undeclared.filter(|_| !context.held.contains(&device.name)) {
                found.withhold(
                    device,
                    format!("it may be {held}, which a claim holds and nothing declares"),
                );
            } else {
                taken.extend(&hardware.nodes);
                offered.insert(device.name.clone(), fields.clone());
                let (listing, fault) = (self.listing(device), owners.fault(matched));
                found.add(Device { listing, fault, ..device.clone() });
            }
        }
        found.devices.sort_by(|a, b| a.name.cmp(&b.name));
        offered.extend(kept);
        *self.declared.lock() = offered;
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let (host, declared) = (&host.reading_the_bus_once(), self.declared.lock().clone());
        let matches = matches(host, &declared, &self.current());
        let declared_device = matches.iter().find(|matched| matched.hardware.identity == device.id);
        let declared_device = declared_device.filter(|_| declared.contains_key(&device.name));
        let declared_device = declared_device
            .ok_or_else(|| HostError::new("its declaration no longer matches it"))?;
        Owners { host, built_in: &self.built_in, custom: &matches }.edits(declared_device)
    }

    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let function = device.address.and_then(|address| pci::function(host, address));
        function.as_ref().map(sensors::of_any).unwrap_or_default()
    }
}

/// Everything that the declarations match. The devices in `kept` come first, and each is matched
/// only against the declaration that it had.
fn matches(host: &Host, kept: &Declared, current: &[Fields]) -> Vec<Matched> {
    let matched_by = |fields: &Fields| {
        let matched = |hardware| Matched {
            device: describe(host, fields, &hardware),
            hardware,
            fields: fields.clone(),
        };
        hardware::find(host, fields).into_iter().map(matched).collect::<Vec<_>>()
    };
    let old = kept.iter().filter_map(|(name, fields)| {
        matched_by(fields).into_iter().find(|matched| matched.device.name == *name)
    });
    let new = current.iter().flat_map(matched_by);
    old.chain(new.filter(|matched| !kept.contains_key(&matched.device.name))).collect()
}

/// Whether the hardware with this device name can be reached, and so could be matched under another
/// name.
fn is_present(host: &Host, name: &str) -> bool {
    let has_name = |identity: &str| name_of(identity) == name;
    match pci::functions(host).iter().find(|function| has_name(&function.address.to_string())) {
        Some(function) => function.driver.is_some(),
        None => node::all(host).iter().any(|node| has_name(&node::identity(host, node))),
    }
}

fn name_of(identity: &str) -> String {
    let name = Device::new(NAME, identity).name;
    if name.len() > MAX_NAME_BYTES || name.ends_with('-') {
        return format!("{NAME}-{}", names::short_hash(identity));
    }
    name
}

fn describe(host: &Host, fields: &Fields, hardware: &Hardware) -> Device {
    let device = match &hardware.function {
        Some(function) => Device {
            locality: Locality::of(host, function),
            driver_version: function
                .driver
                .as_ref()
                .map(|driver| host.module_version(&driver.replace('-', "_")))
                .unwrap_or_default(),
            ..Device::on_pci(NAME, function.address)
        },
        None => Device::new(NAME, &hardware.identity),
    };
    let attributes = fields.attributes.clone();
    Device {
        name: name_of(&hardware.identity),
        vendor: attributes.vendor,
        kind: attributes.kind,
        model: attributes.model,
        architecture: attributes.architecture,
        runtime: attributes.runtime,
        memory: Memory::on_board(None, attributes.memory_gib),
        precisions: attributes.precisions,
        interconnect: attributes.interconnect.unwrap_or(device.interconnect),
        ecc: attributes.ecc,
        island: attributes.island.filter(|island| !island.is_empty()),
        fabric: attributes.fabric,
        declaration: Some(fields.r#match.key()),
        ..device
    }
}
