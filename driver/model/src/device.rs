//! One allocatable device and the attributes that it publishes.

use std::collections::{BTreeMap, BTreeSet};

use crate::bounded::{FACT_BYTES, MESSAGE_BYTES, shorten};
use crate::passthrough::Passthrough;
use crate::pci::{Address, Locality};
use crate::{
    Interconnect, Kind, Limits, Listing, Memory, Precision, SharingOptions, SharingPolicy, Value,
    Vitals, lenient_version,
};

/// Joins a whole device's name to a partition's suffix. Ledgers store names, so it can never
/// change.
const PART_SEPARATOR: &str = "--";

/// One device that a claim can get: a whole accelerator, or a partition of one.
///
/// Unless it says otherwise, a field becomes the attribute of the same name. A text is empty when
/// the fact is unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// A DNS label: the family's name, a dash, and the device's physical identity.
    pub name: String,
    /// The vendor, in lower case. It must be among the vendors of the family's catalog to get a
    /// DeviceClass.
    pub vendor: String,
    /// The sort of accelerator.
    pub kind: Kind,
    /// The model, as one word in lower case.
    pub model: String,
    /// The vendor's own name for the product. It is not an attribute.
    pub product: String,
    /// The target that the vendor's compiler builds for.
    pub architecture: String,
    /// The software stack that a workload's image must have. It must be among the runtimes of the
    /// family's catalog.
    pub runtime: String,
    /// What identifies the hardware, such as a serial number, or else its address.
    pub id: String,
    /// Its memory, which gives the attribute `memoryGiB` and the capacity `memory`.
    pub memory: Memory,
    /// The number formats that its matrix units accelerate.
    pub precisions: Vec<Precision>,
    /// How it reaches its peers.
    pub interconnect: Interconnect,
    /// The profile of a partition. It is empty for a whole device.
    pub partition: String,
    /// Whether another claim may use the same hardware at the same time.
    pub shared: bool,
    /// How claims share it, or `None` if one claim gets all of it. The node's config sets this, and
    /// a family never does.
    pub sharing: Option<SharingPolicy>,
    /// How claims get its shares. The node's config sets this too.
    pub sharing_options: SharingOptions,
    /// What holds each of its shares to its size, which gives the attribute `enforced`. The node's
    /// config sets this too.
    pub limits: Limits,
    /// Whether its driver can limit how much of its memory a cgroup has. It is not an attribute.
    pub can_limit_memory: bool,
    /// The pieces of hardware that it takes, as DNS labels. Two devices with a slot in common
    /// cannot be held at once. Only a device with partitions on demand, and those partitions, have
    /// slots.
    pub slots: BTreeSet<String>,
    /// The slots that it takes together with its like. They keep it apart only from a device that
    /// has one of them among its `slots`.
    pub shared_slots: BTreeSet<String>,
    /// Whether this is a whole device that is listed only for its health, because claims can get
    /// nothing but its partitions.
    pub only_in_parts: bool,
    /// Whether a virtual machine can have it. The node's config sets this, and a family never does.
    pub passthrough: Passthrough,
    /// Whether its memory corrects errors.
    pub ecc: bool,
    /// The kernel driver's version, as the vendor writes it.
    pub driver_version: String,
    /// The firmware's version. It is not an attribute.
    pub firmware: String,
    /// The name of the validated software stack that it matches. The node's config sets this.
    pub stack: String,
    /// For a partition, the `id` of the whole device.
    pub parent: Option<String>,
    /// Names the set of the host's devices that direct links join to this one, if there is one.
    pub island: Option<String>,
    /// Names the set of hosts that direct links join to this one, if there is one. It must be valid
    /// as the value of a node label.
    pub fabric: Option<String>,
    /// `group2`, `group4`, `group8` and the family's own grouping attributes.
    pub groups: BTreeMap<&'static str, String>,
    /// Its PCI address, if it is on that bus.
    pub address: Option<Address>,
    /// Where it sits in the machine.
    pub locality: Locality,
    /// Its extended resource and ID. With `None`, the device-plugin API does not offer it.
    pub listing: Option<Listing>,
    /// Why no container can use the device now, or `None` if it works.
    pub fault: Option<String>,
    /// The signs of its health at this discovery.
    pub vitals: Vitals,
    /// For a device that exists only because the node's config declares it, a key to that
    /// declaration. The key is the same after a restart.
    pub declaration: Option<String>,
}

impl Device {
    /// A whole device of which only its physical identity is known.
    pub fn new(family: &str, identity: &str) -> Self {
        Self {
            name: format!("{family}-{}", dns_label(identity)),
            vendor: String::new(),
            kind: Kind::Gpu,
            model: String::new(),
            product: String::new(),
            architecture: String::new(),
            runtime: String::new(),
            id: identity.to_owned(),
            memory: Memory::default(),
            precisions: Vec::new(),
            interconnect: Interconnect::None,
            partition: String::new(),
            shared: false,
            sharing: None,
            sharing_options: SharingOptions::default(),
            limits: Limits::default(),
            can_limit_memory: false,
            slots: BTreeSet::new(),
            shared_slots: BTreeSet::new(),
            only_in_parts: false,
            passthrough: Passthrough::No,
            ecc: false,
            driver_version: String::new(),
            firmware: String::new(),
            stack: String::new(),
            parent: None,
            island: None,
            fabric: None,
            groups: BTreeMap::new(),
            address: None,
            locality: Locality::default(),
            listing: None,
            fault: None,
            vitals: Vitals::default(),
            declaration: None,
        }
    }

    /// A whole device of which only the address is known.
    pub fn on_pci(family: &str, address: Address) -> Self {
        Self {
            interconnect: Interconnect::Pcie,
            address: Some(address),
            ..Self::new(family, &address.to_string())
        }
    }

    /// Makes the device a member of the aligned group of each of `sizes`, where that group is full.
    /// `place` is its position among the host's `total` devices.
    pub fn join_groups(&mut self, place: usize, total: usize, sizes: &[usize]) {
        let family = self.name.split('-').next().unwrap_or_default();
        for (size, attribute) in [(2, "group2"), (4, "group4"), (8, "group8")] {
            let first = place - place % size;
            if sizes.contains(&size) && first.saturating_add(size) <= total {
                self.groups.insert(attribute, format!("{family}-{first}-{}", first + size - 1));
            }
        }
    }

    /// A partition of this device, of unknown size. `place` tells it apart from its siblings.
    ///
    /// Its name includes `shape`, so that a claim made for one layout never means a part of
    /// another.
    pub fn part(&self, shape: &str, place: &str) -> Self {
        let suffix = format!("{shape}-{place}").to_ascii_lowercase();
        let mut part = Self {
            name: format!(
                "{}{PART_SEPARATOR}{}",
                self.name,
                suffix.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
            ),
            id: format!("{}-{place}", self.id),
            parent: Some(self.id.clone()),
            partition: shape.to_owned(),
            listing: None,
            memory: Memory::default(),
            can_limit_memory: false,
            slots: BTreeSet::new(),
            shared_slots: BTreeSet::new(),
            only_in_parts: false,
            ..self.clone()
        };
        part.shorten_texts();
        part
    }

    /// Bounds every text, so that one device's nonsense cannot make its node's status too large.
    pub(crate) fn shorten_texts(&mut self) {
        for fact in [&mut self.id, &mut self.product, &mut self.firmware, &mut self.driver_version]
        {
            shorten(fact, FACT_BYTES);
        }
        self.fault.iter_mut().for_each(|fault| shorten(fault, MESSAGE_BYTES));
        for signal in &mut self.vitals.signals {
            shorten(&mut signal.code, FACT_BYTES);
            shorten(&mut signal.detail, MESSAGE_BYTES);
        }
    }

    /// The attributes that the device publishes.
    ///
    /// Those that selectors read are always present, because a selector that reads a missing one
    /// aborts scheduling. Those that group devices are absent when unknown, because equal fillers
    /// would satisfy `matchAttribute`. `enforced` and `passthrough` are absent unless they hold, as
    /// they are from the devices of an older agent.
    pub fn attributes(&self) -> BTreeMap<&'static str, Value> {
        let precisions: Vec<_> =
            self.precisions.iter().map(|precision| precision.as_str()).collect();
        let selectors = [
            ("vendor", Value::text(&self.vendor)),
            ("kind", Value::text(self.kind.as_str())),
            ("model", Value::text(&self.model)),
            ("architecture", Value::text(&self.architecture)),
            ("runtime", Value::text(&self.runtime)),
            ("id", Value::text(&self.id)),
            ("memoryGiB", Value::Int(self.memory.sold_gib.into())),
            ("precisions", Value::text(&precisions.join(","))),
            ("interconnect", Value::text(self.interconnect.as_str())),
            ("partition", Value::text(&self.partition)),
            ("shared", Value::Bool(self.shared)),
            ("rdma", Value::Bool(self.locality.near_rdma_nic)),
            ("ecc", Value::Bool(self.ecc)),
            ("driverVersion", Value::Version(lenient_version(&self.driver_version))),
            ("stack", Value::text(&self.stack)),
        ];
        let bus_id = self.address.and_then(Address::standard_bus_id);
        let enforced = Some(self.limits.enforced().join(",")).filter(|list| !list.is_empty());
        let groupings = [
            ("enforced", enforced.as_deref().map(Value::text)),
            ("passthrough", self.passthrough.is_offered().then_some(Value::Bool(true))),
            ("parent", self.parent.as_deref().map(Value::text)),
            ("island", self.island.as_deref().map(Value::text)),
            ("fabric", self.fabric.as_deref().map(Value::text)),
            ("resourceName", self.listing.as_ref().map(|listing| Value::text(&listing.resource))),
            ("resource.kubernetes.io/pciBusID", bus_id.as_deref().map(Value::text)),
            (
                "resource.kubernetes.io/pcieRoot",
                self.locality.pcie_root.as_deref().map(Value::text),
            ),
            (
                "resource.kubernetes.io/numaNode",
                self.locality.numa_node.map(|node| Value::Int(node.into())),
            ),
        ];
        let known = groupings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let groups = self.groups.iter().map(|(name, value)| (*name, Value::text(value)));
        selectors.into_iter().chain(known).chain(groups).collect()
    }

    /// The capacities that the device publishes, as Kubernetes quantities.
    pub fn capacity(&self) -> BTreeMap<&'static str, String> {
        let memory = self.memory.bytes.map(|bytes| ("memory", bytes.to_string()));
        let shares = match self.sharing {
            Some(SharingPolicy::ByShares(count)) => Some(("shares", count.to_string())),
            Some(SharingPolicy::ByMemory) | None => None,
        };
        memory.into_iter().chain(shares).collect()
    }
}

/// The text's letters and digits in lower case, with one dash for each run of anything else.
pub fn dns_label(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

/// The name of the whole device, given either that name or a partition's.
pub fn physical_name(device: &str) -> &str {
    device.split_once(PART_SEPARATOR).map_or(device, |(whole, _)| whole)
}

/// Whether a name is that of the device, or of one of its parts or replicas.
pub fn is_within(name: &str, device: &str) -> bool {
    name.strip_prefix(device)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(PART_SEPARATOR))
}

/// Whether a device's name says that it belongs to this family.
pub fn is_of_family(device: &str, family: &str) -> bool {
    device.strip_prefix(family).is_some_and(|rest| rest.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ATTRIBUTES, AttributeType};

    fn unknown_gpu() -> Device {
        Device::on_pci("test", "0000:0c:00.0".parse().unwrap())
    }

    #[test]
    fn an_unknown_device_has_every_selector_attribute_and_no_filler_groups() {
        let attributes = unknown_gpu().attributes();
        for (name, _) in ATTRIBUTES.iter().take(15) {
            assert!(attributes.contains_key(name), "{name}");
        }
        assert_eq!(attributes.len(), 16, "only the bus ID is known: {attributes:?}");
        assert!(unknown_gpu().capacity().is_empty());
    }

    #[test]
    fn the_schema_lists_exactly_what_a_device_can_publish() {
        let mut device = unknown_gpu().part("1g.10gb+me", "3-0");
        assert_eq!(device.name, "test-0000-0c-00-0--1g-10gb-me-3-0");
        device.island = Some("a".into());
        device.fabric = Some("b".into());
        device.passthrough = Passthrough::OnRequest;
        device.limits.memory = crate::Limit::Enforced;
        device.listing = Some(Listing { resource: "a/b".into(), id: "c".into() });
        device.join_groups(0, 8, &[2, 4, 8]);
        device.locality.pcie_root = Some("pci0000:00".into());
        device.locality.numa_node = Some(0);
        let type_of = |value| match value {
            Value::Bool(_) => AttributeType::Bool,
            Value::Int(_) => AttributeType::Int,
            Value::String(_) => AttributeType::String,
            Value::Version(_) => AttributeType::Version,
        };
        let published: BTreeMap<_, _> =
            device.attributes().into_iter().map(|(name, value)| (name, type_of(value))).collect();
        assert_eq!(published, ATTRIBUTES.iter().copied().collect());
    }
}
