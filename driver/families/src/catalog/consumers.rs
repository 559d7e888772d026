//! A family's rules about other software that acts on its vendor's names: operators, schedulers and
//! the vendor's own DRA driver.

use super::selector::Selector;

/// Variables that operators give the pods of a job on several hosts, but only where they see the
/// vendor's resource in a container's limits.
#[derive(Clone, Copy, Debug)]
pub struct PeerRule {
    /// The variables without which the runtime does not find its peers.
    pub variables: &'static [&'static str],
    /// The vendor's node label whose value [`fabric_size`](super::JobRule::fabric_size) reads.
    pub topology_label: &'static str,
}

/// How a claim for one DeviceClass of the vendor's DRA driver is said with Polydra's names.
#[derive(Clone, Debug)]
pub struct DraClass {
    /// The vendor's driver, which is also the domain of its attributes.
    pub driver: &'static str,
    /// The DeviceClass of the devices' vendor if they are all whole, and otherwise
    /// [`ANY_CLASS`](super::ANY_CLASS).
    pub class: &'static str,
    /// Picks the same devices from that class.
    pub devices: Selector,
    /// Given one of the driver's attributes and a value, the CEL that holds for exactly the devices
    /// that have that value.
    pub attribute: fn(&str, &str) -> Option<String>,
    /// Pairs of the driver's attribute and Polydra's, on which the same devices match each other.
    pub matching: &'static [(&'static str, &'static str)],
}

impl DraClass {
    /// A class of whose attributes none has an equivalent.
    pub fn new(driver: &'static str, class: &'static str, devices: Selector) -> Self {
        Self { driver, class, devices, attribute: |_, _| None, matching: &[] }
    }
}
