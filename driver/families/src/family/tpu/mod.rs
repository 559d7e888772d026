//! Google TPUs. Sysfs shows only bare PCI functions, so the rest comes from a table and from what
//! the node is told about its slice.

mod catalog;
mod chips;
mod env;
mod facts;
mod interrupts;
mod metadata;
mod shape;
mod slice;
mod vendor;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use polydra_model::pci::{self, Address, Function, Locality};
use polydra_model::{
    Context, Device, Discovery, Edits, Family, Host, HostError, Interconnect, Kind, Memory, Mount,
    Ownership, Problem, Reading, Sharing, Unsupported, VendorPlugin, VendorStack,
};

use crate::common::sharing::Exclusive;
use crate::common::{Section, Shared, names, sensors};
pub use catalog::CATALOG;
use chips::{Chip, Generation, NAME};
use facts::Facts;
pub use facts::Settings;
use metadata::Metadata;
pub use metadata::TpuFlags;
use shape::Shape;
use slice::Slice;

const LOGS: &str = "/tmp/tpu_logs";

pub struct Tpu {
    settings: Section<Settings>,
    metadata: Metadata,
    slice: Shared<Option<Slice>>,
}

impl Tpu {
    pub fn new(flags: &TpuFlags, settings: Section<Settings>) -> Self {
        Self { settings, metadata: Metadata::new(flags), slice: Shared::default() }
    }

    fn slice(
        &self,
        host: &Host,
        context: &Context,
        generation: &'static Generation,
        seen: usize,
        found: &mut Discovery,
    ) -> Result<Slice, String> {
        let settings = self.settings.get();
        let stated = Facts::from(settings).or(Facts::of_file(host));
        found.vendor_labels = vendor::labels(&stated);
        let (mut facts, problems) = (stated.or_labels(&context.labels), &mut found.problems);
        if !facts.suffice(seen) {
            match self.metadata.facts(host) {
                Ok(told) => facts = facts.or(told),
                // If we took this host for a whole slice, a part of a larger one would get the
                // wrong variables.
                Err(cause) if facts.topology.is_none() => {
                    return Err(format!("its topology is not known: {cause}"));
                }
                Err(cause) => problems.push(Problem::of_family(cause)),
            }
        }
        // A chip that has left the bus must not make the rest look like a smaller host.
        let host_chips =
            seen.max(facts.host_chips.unwrap_or(0)).checked_next_power_of_two().unwrap_or(0);
        let of_host = Shape::of_chips(host_chips, generation.dimensions)
            .ok_or_else(|| format!("no TPU host has {host_chips} chips"))?;
        let shape = facts.topology.as_deref().map_or(Ok(of_host.clone()), str::parse)?;
        shape.divided_by(&of_host).ok_or_else(|| {
            format!("a {shape} slice cannot be made of hosts with {host_chips} chips")
        })?;
        if shape.chips() > host_chips && facts.slice.is_none() {
            problems.push(Problem::of_family(
                "nothing names this host's slice, so it has no fabric; set settings.tpu.slice in \
                 the node config",
            ));
        }
        Ok(Slice { generation, facts, shape, host_chips, node_ip: context.node_ip.clone() })
    }
}

impl Family for Tpu {
    fn name(&self) -> &'static str {
        NAME
    }

    fn set_up_host(&self, host: &Host) -> Result<(), HostError> {
        let chips = chips::find(host, &mut Discovery::default());
        if chips.iter().any(|chip| chip.generation.vfio) { interrupts::allow(host) } else { Ok(()) }
    }

    fn discover(&self, host: &Host, context: &Context) -> Discovery {
        let mut found = Discovery::default();
        let chips = chips::find(host, &mut found);
        let Some(first) = chips.first() else {
            return found;
        };
        let slice = self.slice(host, context, first.generation, chips.len(), &mut found);
        for chip in &chips {
            let mut device = describe(host, chip, &chips);
            match &slice {
                Ok(slice) => place(&mut device, slice),
                Err(cause) => device.fault = Some(cause.clone()),
            }
            found.add(device);
        }
        found.topology = slice.as_ref().ok().map(|slice| slice.shape.to_string());
        *self.slice.lock() = slice.ok();
        found
    }

    fn device_edits(&self, host: &Host, device: &Device) -> Result<Edits, HostError> {
        let chips = chips::find(host, &mut Discovery::default());
        let chip = chips.iter().find(|chip| Some(chip.address) == device.address);
        let chip = chip.ok_or_else(|| HostError::new("it is no longer on the PCI bus"))?;
        Edits::of_nodes(host, &chip.nodes(host, &chips).map_err(HostError::new)?)
    }

    fn shared_edits(&self, host: &Host, devices: &[&Device]) -> Result<Edits, HostError> {
        let slice =
            self.slice.lock().clone().ok_or_else(|| HostError::new("its slice is not known"))?;
        let mut edits = Edits::of_nodes(host, slice.generation.shared_nodes())?;
        edits.env = env::for_claim(&slice, devices);
        // Anyone may create a name in /tmp, so only root's own directory counts.
        if host.path(LOGS).symlink_metadata().is_ok_and(|dir| dir.is_dir() && dir.uid() == 0) {
            edits.mounts.push(Mount {
                container_path: LOGS.into(),
                host_path: LOGS.into(),
                writable: true,
            });
        }
        Ok(edits)
    }

    fn refuse_set(&self, devices: &[&Device]) -> Option<Unsupported> {
        let Slice { generation, host_chips, .. } = self.slice.lock().clone()?;
        let sockets: BTreeSet<_> = devices.iter().map(|device| device.locality.numa_node).collect();
        let refusal = match devices.len() {
            count if count == host_chips => None,
            1 if generation.splits => None,
            2 if generation.splits && sockets.len() == 1 => None,
            count if generation.splits => Some(format!(
                "libtpu takes one chip, two on one NUMA node, or all {host_chips}, not these \
                 {count}; for two, match on polydra.dev/group2"
            )),
            count => Some(format!(
                "libtpu needs all {host_chips} chips of a {} host, not {count}; ask for them all, \
                 in a claim with allocationMode: All",
                generation.name
            )),
        };
        refusal.map(Unsupported::new)
    }

    /// Tells only whether the chip is open or asleep. Everything else is known only to the libtpu
    /// in the holder's pod.
    fn telemetry(&self, host: &Host, device: &Device) -> Reading {
        let function = |function| pci::function(host, Address { function, ..device.address? });
        let functions: Vec<_> = (0..8).map_while(function).collect();
        let users = functions.iter().map(sensors::vfio_users);
        Reading {
            asleep: !functions.is_empty()
                && functions.iter().all(|function| sensors::sleeps(&function.dir)),
            processes: users.reduce(|a, b| Some(a?.max(b?))).flatten(),
            ..Reading::default()
        }
    }

    fn ownership(&self) -> Option<&dyn Ownership> {
        Some(self)
    }

    fn sharing(&self) -> Option<&dyn Sharing> {
        Some(&Exclusive("a TPU chip admits one process at a time"))
    }

    fn vendor_plugin(&self) -> Option<&dyn VendorPlugin> {
        Some(self)
    }
}

impl Ownership for Tpu {
    fn owns_function(&self, function: &Function) -> bool {
        chips::generation_of(function).is_some()
    }

    fn owns_node(&self, _: &Host, name: &str, _: Option<&Path>) -> bool {
        ["accel0", "accel1", "accel2", "accel3"].iter().any(|prefix| name.starts_with(prefix))
    }
}

impl VendorPlugin for Tpu {
    fn stack(&self) -> &'static VendorStack {
        &vendor::STACK
    }
}

fn describe(host: &Host, chip: &Chip, all: &[Chip]) -> Device {
    let generation = chip.generation;
    let missing = |mut nodes: Vec<String>| {
        nodes.extend(generation.shared_nodes().iter().map(ToString::to_string));
        host.missing_in_dev(&nodes).or_else(|| interrupts::fault(host).filter(|_| generation.vfio))
    };
    Device {
        vendor: "google".into(),
        kind: Kind::Tpu,
        model: generation.name.into(),
        product: format!("TPU {}", generation.name),
        architecture: generation.name.into(),
        runtime: "xla".into(),
        memory: Memory::on_board(None, Some(generation.gib)),
        precisions: generation.precisions.to_vec(),
        ecc: true,
        locality: chip
            .functions
            .first()
            .map(|function| Locality::of(host, function))
            .unwrap_or_default(),
        fault: chip.nodes(host, all).map_or_else(Some, missing),
        listing: vendor::listing(host, chip, all),
        ..Device::on_pci(NAME, chip.address)
    }
}

/// Sets the attributes that depend on the slice. The groups are the sets that `refuse_set` accepts.
fn place(device: &mut Device, slice: &Slice) {
    if slice.shape.chips() > 1 {
        device.interconnect = Interconnect::Link(catalog::ICI);
        device.island = Some("ici".into());
    }
    device.join_groups(0, slice.host_chips, &[slice.host_chips]);
    if slice.generation.splits && slice.host_chips > 2 {
        let socket = device.locality.numa_node.unwrap_or(0);
        device.groups.insert("group2", format!("tpu-numa-{socket}"));
    }
    let name = slice.facts.slice.as_ref().filter(|_| slice.shape.chips() > slice.host_chips);
    device.fabric = name.map(|name| names::fabric(NAME, name));
}
