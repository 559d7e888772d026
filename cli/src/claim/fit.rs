//! Whether any node could meet a request, were all its devices free.

use std::collections::BTreeMap;

use polydra_api::classes::{Attributes, Spec, Stage, Variant};
use polydra_families::conversion::AnySet;

use super::{Request, Wiring};
use crate::catalog::Fleet;

/// A device, after its node.
type Placed<'a> = (&'a str, &'a Attributes);

pub struct Fit<'a> {
    request: &'a Request,
    is_whole_node: bool,
    /// Whether the DeviceClass has any device, before the request narrows it.
    has_devices: bool,
    reached: Vec<Placed<'a>>,
    /// What it would reach of each implementation that is validated, or may be next.
    implementations: Vec<(&'a str, Vec<Placed<'a>>)>,
}

impl<'a> Fit<'a> {
    pub fn new(
        request: &'a Request,
        class: &'a Spec,
        fleet: &'a Fleet,
        is_whole_node: bool,
    ) -> Self {
        let (rules, checks) = (class.rules(), request.checks());
        let all = || fleet.iter().flat_map(|(node, own)| own.values().map(|own| (&**node, own)));
        let reached = |variant| -> Vec<_> {
            let is_asked = |device| checks.iter().all(|check| check.holds(device));
            all().filter(|(_, device)| rules.selects(variant, device) && is_asked(device)).collect()
        };
        let implementations = (class.implementations.iter())
            .filter(|own| own.stage != Stage::Retired && request.variant() == Variant::Whole)
            .map(|own| (&*own.name, reached(Variant::Implementation(&own.name))));
        Self {
            request,
            is_whole_node,
            has_devices: all().any(|(_, device)| rules.selects(request.variant(), device)),
            reached: reached(request.variant()),
            implementations: implementations.collect(),
        }
    }

    pub fn allows(&self, wiring: Wiring) -> bool {
        self.has_set(&self.reached, wiring)
    }

    pub fn obstacle(&self, wiring: Wiring) -> Option<String> {
        let class = self.request.variant().name(&self.request.accelerator_class);
        if !self.has_devices {
            Some(format!("no node has a device of {class}"))
        } else if self.reached.is_empty() {
            Some(format!("no device of {class} has these capabilities and limits"))
        } else {
            let why = || format!("{class} cannot meet this claim: {}", self.why(&self.reached));
            (!self.allows(wiring)).then(why)
        }
    }

    /// The implementations that have the capabilities, but not in such a set.
    pub fn left_out(&self, wiring: Wiring) -> impl Iterator<Item = String> {
        (self.implementations.iter())
            .filter(move |(_, devices)| !devices.is_empty() && !self.has_set(devices, wiring))
            .map(|(name, devices)| format!("it will not run on {name}: {}", self.why(devices)))
    }

    fn why(&self, devices: &[Placed]) -> String {
        let count = self.request.count as usize;
        let most = sizes(devices.iter().copied(), None).max().unwrap_or(0);
        if most < count {
            format!("no node has more than {most} of one model")
        } else if self.has_set(devices, Wiring::Island) {
            format!("they come in no groups of {count}; give --wiring island or either")
        } else if self.has_set(devices, Wiring::Group) {
            format!("their runtime takes {count} only as a group; give --wiring group or either")
        } else if self.has_set(devices, Wiring::None) {
            format!("no {count} share a fast link; give --wiring none if PCIe will do")
        } else if self.is_whole_node && most > count {
            format!("no node has exactly {count}; give --exact-count")
        } else {
            format!("their runtime accepts no set of {count}")
        }
    }

    fn has_set(&self, devices: &[Placed], wiring: Wiring) -> bool {
        let (count, any) = (self.request.count, AnySet::of(self.request.count));
        let legal = devices.iter().copied().filter(|(_, own)| any.holds(|name| own.text(name)));
        let is_enough =
            |size| size == count as usize || (size > count as usize && !self.is_whole_node);
        match wiring {
            Wiring::None => sizes(legal, None).any(is_enough),
            Wiring::Island => sizes(legal, Some("island")).any(is_enough),
            Wiring::Group => {
                sizes(devices.iter().copied(), Some(&format!("group{count}"))).any(is_enough)
            }
            Wiring::Either => {
                self.has_set(devices, Wiring::Group) || self.has_set(devices, Wiring::Island)
            }
        }
    }
}

/// The size of each set that has one node, model and partition, and one value of `shared`.
fn sizes<'a, D: Iterator<Item = Placed<'a>>>(
    devices: D,
    shared: Option<&str>,
) -> impl Iterator<Item = usize> + use<'a, D> {
    let mut sets = BTreeMap::new();
    for (node, device) in devices {
        let value = shared.map(|name| device.text(name));
        if value != Some("") {
            *sets
                .entry((node, device.text("model"), device.text("partition"), value))
                .or_default() += 1;
        }
    }
    sets.into_values()
}
