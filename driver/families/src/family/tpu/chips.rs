//! The chips on the bus, and their nodes.

use std::collections::BTreeMap;

use polydra_model::Precision::{self, *};
use polydra_model::host::{fact, link_name, numbered};
use polydra_model::pci::{self, Address, Function};
use polydra_model::{Device, Discovery, Host};

pub const NAME: &str = "tpu";
/// Google's PCI ID, which its disks and NICs have too.
const VENDOR_ID: u16 = 0x1ae0;
/// The device IDs of v2 and v3, of an unnamed chip, and of 8t and 8i.
const UNSUPPORTED: &[u16] = &[0x0027, 0x0056, 0x007c, 0x0083];

pub struct Generation {
    device_id: u16,
    pub name: &'static str,
    /// How its accelerator types start.
    pub type_prefix: &'static str,
    pub gib: u32,
    pub tensor_cores: usize,
    pub dimensions: usize,
    /// The number of PCI functions that one chip has.
    pub functions: usize,
    pub vfio: bool,
    /// Whether the runtime accepts a part of a host.
    pub splits: bool,
    pub precisions: &'static [Precision],
}

const V5E: Generation = Generation {
    device_id: 0x0063,
    name: "v5e",
    type_prefix: "v5litepod",
    gib: 16,
    tensor_cores: 1,
    dimensions: 2,
    functions: 1,
    vfio: true,
    splits: false,
    precisions: &[Bf16, Int8, Int4],
};
const V5P: Generation = Generation {
    device_id: 0x0062,
    name: "v5p",
    type_prefix: "v5p",
    gib: 95,
    tensor_cores: 2,
    dimensions: 3,
    ..V5E
};

const GENERATIONS: &[Generation] = &[
    Generation {
        device_id: 0x005e,
        name: "v4",
        type_prefix: "v4",
        gib: 32,
        vfio: false,
        precisions: &[Bf16],
        ..V5P
    },
    V5E,
    V5P,
    Generation { device_id: 0x006f, name: "v6e", type_prefix: "v6e", gib: 32, ..V5E },
    Generation {
        device_id: 0x0076,
        name: "7x",
        type_prefix: "tpu7x",
        gib: 192,
        functions: 2,
        splits: true,
        precisions: &[Bf16, Fp8],
        ..V5P
    },
];

impl Generation {
    pub fn shared_nodes(&self) -> &'static [&'static str] {
        if self.vfio { &["vfio/vfio"] } else { &[] }
    }
}

pub struct Chip {
    /// The address of its function 0.
    pub address: Address,
    pub generation: &'static Generation,
    pub functions: Vec<Function>,
}

pub fn generation_of(function: &Function) -> Option<&'static Generation> {
    let has_device_id = |generation: &&Generation| function.device_id == Some(generation.device_id);
    GENERATIONS.iter().find(has_device_id).filter(|_| function.vendor_id == Some(VENDOR_ID))
}

/// The host's chips in the runtime's order, which is by NUMA node and then by slot.
pub fn find(host: &Host, found: &mut Discovery) -> Vec<Chip> {
    let mut chips = BTreeMap::new();
    for function in pci::functions(host) {
        let address = Address { function: 0, ..function.address };
        if let Some(generation) = generation_of(&function) {
            let new = Chip { address, generation, functions: Vec::new() };
            chips.entry(address).or_insert(new).functions.push(function);
        } else if function.vendor_id == Some(VENDOR_ID)
            && function.device_id.is_some_and(|id| UNSUPPORTED.contains(&id))
        {
            found.withhold(
                &Device::on_pci(NAME, function.address),
                "only TPU v4 to 7x are supported",
            );
        }
    }
    let mut chips: Vec<_> = chips.into_values().collect();
    chips.sort_by_cached_key(|chip| fact(&chip.functions.first()?.dir.join("numa_node")));
    chips
}

impl Chip {
    /// Its own nodes in `/dev`, or why it has none.
    pub fn nodes(&self, host: &Host, all: &[Self]) -> Result<Vec<String>, String> {
        let expected = self.generation.functions;
        if self.functions.len() != expected {
            return Err(format!(
                "it shows {} of its {expected} PCI functions",
                self.functions.len()
            ));
        }
        let node = |function: &Function| {
            if !self.generation.vfio {
                let number = self.accel_number(host, function, all);
                return number.map(|number| format!("accel{number}")).ok_or("it has no accel node");
            }
            let node = polydra_model::vfio::node_name(function)
                .filter(|_| function.is_bound_to(&["vfio-pci"]));
            node.ok_or("it is not bound to the vfio-pci driver")
        };
        Ok(self.functions.iter().map(node).collect::<Result<_, _>>()?)
    }

    /// The `N` of the chip's `/dev/accel<N>`. Where sysfs links no node to a chip, they pair up in
    /// order. That is safe because such chips go to a claim only all together.
    fn accel_number(&self, host: &Host, function: &Function, all: &[Self]) -> Option<u32> {
        let class = host.path("/sys/class/accel");
        let owner = |number: &u32| link_name(&class.join(format!("accel{number}/device")));
        let linked: BTreeMap<_, _> = numbered(&class, "accel")
            .into_iter()
            .filter_map(|number| Some((owner(&number)?, number)))
            .collect();
        if !linked.is_empty() {
            return linked.get(&function.address.to_string()).copied();
        }
        all.iter().position(|chip| chip.address == self.address)?.try_into().ok()
    }
}
