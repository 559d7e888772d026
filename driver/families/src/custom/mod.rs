//! Any other device, as the node config declares it. A declaration can be wrong or can change, so
//! this family also checks that no hardware gets a second name.

mod declaration;
mod hardware;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use polydra_model::pci::{self, Locality};
use polydra_model::{
    Context, Device, DeviceNode, Discovery, Edits, Family, Host, HostError, Listing, Memory, Mount,
    dns_label, is_of_family,
};

use crate::common::{Shared, listing, names};
use crate::cpu;
pub use declaration::Declaration;
use declaration::{Fields, MountEntry};
use hardware::Hardware;

const NAME: &str = "custom";
const MAX_NAME_BYTES: usize = 63;

pub struct Custom {
    built_in: Vec<Arc<dyn Family>>,
    settings: Shared<crate::Settings>,
    /// The declaration of each device of the last discovery.
    declared: Shared<BTreeMap<String, Fields>>,
}

impl Custom {
    pub fn new(built_in: Vec<Arc<dyn Family>>, settings: Shared<crate::Settings>) -> Self {
        Self { built_in, settings, declared: Shared::default() }
    }

    fn owner_of(&self, hardware: &Hardware) -> Option<&'static str> {
        let owns = |family: &&Arc<dyn Family>| {
            hardware.function.as_ref().is_some_and(|function| family.owns_function(function))
                || hardware.nodes.iter().any(|node| {
                    family.node_prefixes().iter().any(|prefix| node.starts_with(prefix))
                })
        };
        self.built_in.iter().find(owns).map(|family| family.name())
    }

    /// By its model, unless that would put it in another family's resource.
    fn listing(&self, device: &Device) -> Option<Listing> {
        let model = dns_label(&device.model);
        let is_taken =
            model == cpu::NAME || self.built_in.iter().any(|other| other.name() == model);
        match device.model.as_str() {
            "" => listing::own(NAME, device),
            _ if is_taken => listing::own(&format!("{NAME}-{model}"), device),
            model => listing::own(model, device),
        }
    }

    /// A held device keeps the declaration that it was given out under, and comes first.
    fn matches(&self, host: &Host, held: &BTreeSet<String>) -> Vec<(Device, Hardware, Fields)> {
        let kept = self.declared.lock().clone().into_iter().filter(|(name, _)| held.contains(name));
        let current = self.settings.lock().custom.clone().unwrap_or_default();
        let declarations = kept
            .map(|(name, fields)| (Some(name), fields))
            .chain(current.into_iter().map(|declared| (None, declared.0)));
        let mut matches = Vec::new();
        for (only, fields) in declarations {
            for hardware in hardware::find(host, &fields) {
                let device = describe(host, &fields, &hardware);
                if only.as_ref().is_none_or(|name| *name == device.name) {
                    matches.push((device, hardware, fields.clone()));
                }
            }
        }
        matches
    }
}

impl Family for Custom {
    fn name(&self) -> &'static str {
        NAME
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let mut found = Discovery::default();
        let matches = self.matches(host, &context.held);
        // After a restart nothing says which nodes a held device had, once it is no longer declared.
        let is_undeclared = |held: &&String| {
            is_of_family(held, NAME)
                && !matches.iter().any(|(device, ..)| device.name == **held)
                && !has_left_the_bus(host, held)
        };
        let undeclared = context.held.iter().find(is_undeclared);
        let (mut declared, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for (device, hardware, fields) in matches {
            if declared.contains_key(&device.name) {
                continue;
            }
            if let Some(family) = self.owner_of(&hardware) {
                found.withhold(&device, format!("it belongs to the {family} family"));
            } else if let Some(node) = hardware.nodes.iter().find(|node| taken.contains(*node)) {
                found.withhold(&device, format!("/dev/{node} belongs to another device"));
            } else if let Some(held) = undeclared.filter(|_| !context.held.contains(&device.name)) {
                found.withhold(
                    &device,
                    format!("it may be {held}, which a claim holds and nothing declares"),
                );
            } else {
                taken.extend(hardware.nodes);
                declared.insert(device.name.clone(), fields);
                found.add(Device { listing: self.listing(&device), ..device });
            }
        }
        found.devices.sort_by(|a, b| a.name.cmp(&b.name));
        *self.declared.lock() = declared;
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let gone = || HostError::new("its declaration no longer matches it");
        let fields = self.declared.lock().get(&device.name).cloned().ok_or_else(gone)?;
        let hardware = hardware::find(host, &fields)
            .into_iter()
            .find(|hardware| hardware.identity == device.id);
        edits(host, &fields, &hardware.ok_or_else(gone)?)
    }
}

fn has_left_the_bus(host: &Host, name: &str) -> bool {
    let address = match name.split('-').collect::<Vec<_>>()[..] {
        [_, domain, bus, slot, function] => {
            format!("{domain}:{bus}:{slot}.{function}").parse().ok()
        }
        _ => None,
    };
    address.is_some_and(|address| pci::function(host, address).is_none())
}

fn describe(host: &Host, fields: &Fields, hardware: &Hardware) -> Device {
    let mut device = match &hardware.function {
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
    if device.name.len() > MAX_NAME_BYTES || device.name.ends_with('-') {
        device.name = format!("{NAME}-{}", names::short_hash(&hardware.identity));
    }
    let attributes = fields.attributes.clone();
    Device {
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
        fault: fault(host, fields, hardware),
        ..device
    }
}

fn fault(host: &Host, fields: &Fields, hardware: &Hardware) -> Option<String> {
    let parts = shared_nodes(host, fields, hardware).and_then(|_| mounts(host, fields));
    parts.err().map(|error| error.to_string()).or_else(|| host.missing_in_dev(&hardware.nodes))
}

fn edits(host: &Host, fields: &Fields, hardware: &Hardware) -> Result<Edits, HostError> {
    let shared = shared_nodes(host, fields, hardware)?;
    let nodes = hardware.nodes.iter().chain(&shared).map(|name| DeviceNode::on_host(host, name));
    Ok(Edits {
        nodes: nodes.collect::<Result<_, _>>()?,
        mounts: mounts(host, fields)?,
        env: fields.env.clone(),
        ..Edits::default()
    })
}

/// Also checks that each pattern, of either kind, has a node.
fn shared_nodes(
    host: &Host,
    fields: &Fields,
    hardware: &Hardware,
) -> Result<Vec<String>, HostError> {
    let is_met = |pattern: &glob::Pattern| {
        hardware.nodes.iter().any(|name| pattern.matches(&format!("/dev/{name}")))
    };
    if let Some(unmet) = fields.nodes.iter().find(|pattern| !is_met(&pattern.0)) {
        return Err(HostError::new(format!("it has no device node that matches {}", unmet.0)));
    }
    let mut nodes = Vec::new();
    for pattern in &fields.shared_nodes {
        let matched = hardware::expand(host, pattern);
        if matched.is_empty() {
            return Err(HostError::new(format!("no device node matches {}", pattern.0)));
        }
        // That would give each holder the other devices too.
        if let Some(own) = matched.iter().find(|node| hardware.nodes.contains(node)) {
            return Err(HostError::new(format!(
                "sharedNodes matches /dev/{own}, which is this device's own"
            )));
        }
        nodes.extend(matched);
    }
    Ok(nodes)
}

fn mounts(host: &Host, fields: &Fields) -> Result<Vec<Mount>, HostError> {
    let mount = |MountEntry { host_path, container_path, writable }: &MountEntry| {
        let missing =
            |cause| HostError::new(format!("cannot mount {}: {cause}", host_path.0.display()));
        Ok(Mount {
            container_path: container_path.as_ref().unwrap_or(host_path).0.clone(),
            host_path: host.resolve(&host_path.0).map_err(missing)?,
            writable: *writable,
        })
    };
    fields.mounts.iter().map(mount).collect()
}
