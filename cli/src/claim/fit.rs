//! Finds out whether any node could meet a request, if all its devices were free.

use std::collections::BTreeMap;

use polydra_api::Enforceable;
use polydra_api::classes::{Attributes, Check, Spec, Stage, Variant};
use polydra_api::placement::{Request, Wiring};
use polydra_families::conversion::AnySet;
use polydra_model::Value;

use crate::catalog::Fleet;

/// Why no node could meet a request. `class` is the name of the DeviceClass.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("no node has a device of {class}")]
    EmptyClass { class: String },
    #[error("no device of {class} has these capabilities and limits")]
    NothingMatches { class: String },
    #[error("no such device of {class} has {asked} GiB; the largest has {most} GiB")]
    TooLittleMemory { class: String, asked: u32, most: i64 },
    #[error("every such device of {class} is shared, and does not enforce {resource}")]
    NotEnforced { class: String, resource: Enforceable },
    #[error("{class} cannot meet this claim: {cause}")]
    NoSet { class: String, cause: NoSet },
}

/// Why matching devices do not come in a set of the count that is asked for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSet {
    #[error("no node has more than {most} of one model")]
    TooFew { most: usize },
    #[error("they come in no groups of {0}; give --wiring island or either")]
    OnlyAsIsland(usize),
    #[error("their runtime takes {0} only as a group; give --wiring group or either")]
    OnlyAsGroup(usize),
    #[error("no {0} share a fast link; give --wiring none if PCIe will do")]
    NoFastLink(usize),
    #[error("no node has exactly {0}; give --exact-count")]
    NoWholeNode(usize),
    #[error("their runtime accepts no set of {0}")]
    RefusedByRuntime(usize),
}

/// A published device.
#[derive(Clone, Copy)]
struct Placed<'a> {
    node: &'a str,
    attributes: &'a Attributes,
}

/// The cluster's devices, as far as one request reaches them.
pub struct Fit<'a> {
    request: &'a Request,
    is_whole_node: bool,
    /// The devices of the DeviceClass, before the request narrows it.
    in_class: Vec<&'a Attributes>,
    /// The devices of the DeviceClass that meet the request's own conditions too.
    reached: Vec<Placed<'a>>,
    /// The same for each implementation that is validated or a canary, after its name. It is empty
    /// if the request names an implementation.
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
        let all = || {
            fleet.iter().flat_map(|(node, devices)| {
                devices.values().map(move |attributes| Placed { node, attributes })
            })
        };
        let reached = |variant| -> Vec<_> {
            let is_asked = |device| checks.iter().all(|check| check.holds(device));
            all()
                .filter(|device| {
                    rules.selects(variant, device.attributes) && is_asked(device.attributes)
                })
                .collect()
        };
        let implementations = (class.implementations.iter())
            .filter(|implementation| {
                implementation.stage != Stage::Retired && request.variant() == Variant::Whole
            })
            .map(|implementation| {
                (&*implementation.name, reached(Variant::Implementation(&implementation.name)))
            });
        Self {
            request,
            is_whole_node,
            in_class: all()
                .map(|device| device.attributes)
                .filter(|device| rules.selects(request.variant(), device))
                .collect(),
            reached: reached(request.variant()),
            implementations: implementations.collect(),
        }
    }

    /// Whether some node has a set of devices that are connected in this way.
    pub fn allows(&self, wiring: Wiring) -> bool {
        self.has_set(&self.reached, wiring)
    }

    pub fn obstacle(&self, wiring: Wiring) -> Option<Obstacle> {
        let class = self.request.variant().name(&self.request.accelerator_class);
        if self.in_class.is_empty() {
            Some(Obstacle::EmptyClass { class })
        } else if self.reached.is_empty() {
            Some(self.why_nothing_matches(class))
        } else {
            (!self.allows(wiring))
                .then(|| Obstacle::NoSet { class, cause: self.why_no_set(&self.reached) })
        }
    }

    /// A warning for each implementation whose devices have the capabilities, but come in no such
    /// set.
    pub fn left_out(&self, wiring: Wiring) -> impl Iterator<Item = String> {
        (self.implementations.iter())
            .filter(move |(_, devices)| !devices.is_empty() && !self.has_set(devices, wiring))
            .map(|(name, devices)| {
                format!("it will not run on {name}: {}", self.why_no_set(devices))
            })
    }

    /// Names the size or the enforcement, if some device fails only that condition.
    fn why_nothing_matches(&self, class: String) -> Obstacle {
        let checks = self.request.checks();
        for waived in &checks {
            let mut near = (self.in_class.iter())
                .filter(|device| checks.iter().all(|check| check == waived || check.holds(device)));
            match *waived {
                Check::MinMemory(asked) => {
                    let sizes = near.filter_map(|device| match device.get("memoryGiB") {
                        Some(Value::Int(gib @ 1..)) => Some(*gib),
                        _ => None,
                    });
                    if let Some(most) = sizes.max() {
                        return Obstacle::TooLittleMemory { class, asked, most };
                    }
                }
                Check::Enforced(resource) if near.next().is_some() => {
                    return Obstacle::NotEnforced { class, resource };
                }
                _ => {}
            }
        }
        Obstacle::NothingMatches { class }
    }

    fn why_no_set(&self, devices: &[Placed]) -> NoSet {
        let count = self.request.count as usize;
        let most = sizes(devices.iter().copied(), None).max().unwrap_or(0);
        if most < count {
            NoSet::TooFew { most }
        } else if self.has_set(devices, Wiring::Island) {
            NoSet::OnlyAsIsland(count)
        } else if self.has_set(devices, Wiring::Group) {
            NoSet::OnlyAsGroup(count)
        } else if self.has_set(devices, Wiring::None) {
            NoSet::NoFastLink(count)
        } else if self.is_whole_node && most > count {
            NoSet::NoWholeNode(count)
        } else {
            NoSet::RefusedByRuntime(count)
        }
    }

    fn has_set(&self, devices: &[Placed], wiring: Wiring) -> bool {
        let (count, any) = (self.request.count, AnySet::of(self.request.count));
        let legal =
            devices.iter().copied().filter(|device| any.holds(|name| device.attributes.text(name)));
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

/// The size of each set of devices that have the same node, model and partition, and the same value
/// of the attribute `common`. A device that lacks that value is in no set.
fn sizes<'a, D: Iterator<Item = Placed<'a>>>(
    devices: D,
    common: Option<&str>,
) -> impl Iterator<Item = usize> + use<'a, D> {
    let mut sets = BTreeMap::new();
    for Placed { node, attributes: device } in devices {
        let value = common.map(|name| device.text(name));
        if value != Some("") {
            *sets
                .entry((node, device.text("model"), device.text("partition"), value))
                .or_default() += 1;
        }
    }
    sets.into_values()
}
