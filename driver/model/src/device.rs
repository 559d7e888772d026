//! One allocatable device and the attributes that it publishes.

use std::collections::{BTreeMap, BTreeSet};

use crate::bounded::{FACT_BYTES, MESSAGE_BYTES, shorten};
use crate::pci::{Address, Locality};
use crate::{
    Interconnect, Kind, Listing, Memory, Precision, SharingOptions, SharingPolicy, Value, Vitals,
    lenient_version,
};

/// Ledgers store names, so this can never change.
const PART_SEPARATOR: &str = "--";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    /// A DNS label: the family's name, a dash, and the device's physical identity.
    pub name: String,
    pub vendor: String,
    pub kind: Kind,
    pub model: String,
    /// The vendor's own name for the product. Not an attribute.
    pub product: String,
    pub architecture: String,
    pub runtime: String,
    pub id: String,
    pub memory: Memory,
    pub precisions: Vec<Precision>,
    pub interconnect: Interconnect,
    pub partition: String,
    pub shared: bool,
    /// Set by the node's config, never by a family.
    pub sharing: Option<SharingPolicy>,
    pub sharing_options: SharingOptions,
    /// On a device with parts on demand, and on each of its parts: the slots of the hardware that
    /// it takes, as DNS labels. Two that have one in common cannot be held at once.
    pub slots: BTreeSet<String>,
    /// A whole device that is listed for its health alone, since only its parts can be had.
    pub only_in_parts: bool,
    pub ecc: bool,
    /// As the vendor writes it; empty if unknown.
    pub driver_version: String,
    /// Not an attribute.
    pub firmware: String,
    pub stack: String,
    /// For a partition, the `id` of the whole device.
    pub parent: Option<String>,
    pub island: Option<String>,
    /// Also the value of a node label.
    pub fabric: Option<String>,
    /// `group2`, `group4`, `group8` and the family's own grouping attributes.
    pub groups: BTreeMap<&'static str, String>,
    pub address: Option<Address>,
    pub locality: Locality,
    /// `None` if a device plugin would not offer it.
    pub listing: Option<Listing>,
    /// Why no container can use the device now.
    pub fault: Option<String>,
    pub vitals: Vitals,
    /// For a device that exists only because the config says so, a lasting key to that entry.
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
            slots: BTreeSet::new(),
            only_in_parts: false,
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

    /// Makes it a member of the aligned group of each size, given its place among `total`.
    pub fn join_groups(&mut self, place: usize, total: usize, sizes: &[usize]) {
        let family = self.name.split('-').next().unwrap_or_default();
        for (size, attribute) in [(2, "group2"), (4, "group4"), (8, "group8")] {
            let first = place - place % size;
            if sizes.contains(&size) && first.saturating_add(size) <= total {
                self.groups.insert(attribute, format!("{family}-{first}-{}", first + size - 1));
            }
        }
    }

    /// A partition of this device, of unknown size. `place` tells it from its siblings. Its name
    /// includes `shape`, so that a claim for one layout never means a part of another.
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
            slots: BTreeSet::new(),
            only_in_parts: false,
            ..self.clone()
        };
        part.shorten_texts();
        part
    }

    /// One device's nonsense must not make its node's status too large to store.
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

    /// Selector attributes are always present, because a selector that reads a missing one aborts
    /// scheduling. Grouping attributes are absent when unknown, because equal fillers would
    /// satisfy `matchAttribute`.
    pub fn attributes(&self) -> BTreeMap<&'static str, Value> {
        let precisions: Vec<_> = self.precisions.iter().map(|p| p.as_str()).collect();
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
        let groupings = [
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
                self.locality.numa_node.map(|n| Value::Int(n.into())),
            ),
        ];
        let known = groupings.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let groups = self.groups.iter().map(|(name, value)| (*name, Value::text(value)));
        selectors.into_iter().chain(known).chain(groups).collect()
    }

    /// Capacities as Kubernetes quantities.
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

/// The name of the whole device, given its own or a partition's.
pub fn physical_name(device: &str) -> &str {
    device.split_once(PART_SEPARATOR).map_or(device, |(whole, _)| whole)
}

/// Whether a name is that of the device, or of one of its parts or replicas.
pub fn is_within(name: &str, device: &str) -> bool {
    name.strip_prefix(device)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(PART_SEPARATOR))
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
            device.attributes().into_iter().map(|(n, v)| (n, type_of(v))).collect();
        assert_eq!(published, ATTRIBUTES.iter().copied().collect());
    }
}
