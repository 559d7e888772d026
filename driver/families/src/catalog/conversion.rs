//! A family's rules for turning its vendor's extended resources and node labels into claims.

use polydra_model::DRIVER;

use super::consumers::{DraClass, PeerRule};
use super::selector::Selector;

/// What the commands need to know about the vendor's own plugin. Start from [`Conversion::NONE`].
pub struct Conversion {
    /// Looks up an extended resource by its full name. It returns `None` for a resource that is not
    /// the vendor's, and the reason for one that no claim can stand for.
    pub resource: fn(&str) -> Option<Result<ResourceRule, &'static str>>,
    /// The domains in which an unknown resource is still taken for an accelerator.
    pub domains: &'static [&'static str],
    /// How the keys of the vendor's node labels start.
    pub label_prefixes: &'static [&'static str],
    /// Says what a node label means for the devices of a resource. Its arguments are the resource,
    /// the key and the value. It must return `None` unless the selector matches exactly the
    /// hardware that the label does.
    pub label: fn(&str, &str, &str) -> Option<Condition>,
    /// `None` if the runtime accepts any set of one host's devices.
    pub any_set: Option<AnySetRule>,
    /// Pairs of a resource and the resource that counts the same hardware in whole devices.
    pub same_hardware: &'static [(&'static str, &'static str)],
    /// The vendor's DRA drivers that hand out something other than accelerators.
    pub other_dra_drivers: &'static [&'static str],
    /// Looks up a DeviceClass of the vendor's DRA driver. It returns `None` for any other class,
    /// and the reason for one that has no equivalent.
    pub dra_class: fn(&str) -> Option<Result<DraClass, &'static str>>,
    /// Given a pod's annotation that a scheduler reads to choose among the vendor's devices, the
    /// CEL for that choice or why there is none. It returns `None` for any other annotation.
    pub annotation: fn(&str, &str) -> Option<Result<String, &'static str>>,
    /// Pairs of a resource, and the resource that says how many MiB of each device a pod needs.
    pub memory_resources: &'static [(&'static str, &'static str)],
    /// What Ray calls the devices of a resource that KubeRay counts in a container's limits.
    pub ray_resource: fn(&str) -> Option<&'static str>,
    /// `None` if no operator sets variables because of the vendor's resources.
    pub peers: Option<PeerRule>,
}

impl Conversion {
    /// For a family whose vendor has no plugin.
    pub const NONE: Self = Self {
        resource: |_| None,
        domains: &[],
        label_prefixes: &[],
        label: |_, _, _| None,
        any_set: None,
        same_hardware: &[],
        other_dra_drivers: &[],
        dra_class: |_| None,
        annotation: |_, _| None,
        memory_resources: &[],
        ray_resource: |_| None,
        peers: None,
    };
}

/// Says how to ask for a number of devices so that the family's
/// [`refuse_set`](polydra_model::Family::refuse_set) accepts every answer, or why no claim can.
pub type SetRule = fn(u32) -> Result<Set, &'static str>;

/// How a claim asks for the devices behind one extended resource.
#[derive(Clone, Copy, Debug)]
pub struct ResourceRule {
    /// Whether a container must get all of them from one claim, for example because a variable
    /// lists them.
    pub needs_whole_claim: bool,
    /// How to ask for several.
    pub set: SetRule,
}

impl ResourceRule {
    /// For devices that work in any combination, from any number of claims.
    pub const LOOSE: Self = Self { needs_whole_claim: false, set: |_| Ok(Set::default()) };
}

/// What a claim must say to get a set of devices that the runtime accepts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    /// The qualified attribute on which the devices must match, if any.
    pub match_attribute: Option<String>,
    /// Keeps out the hosts on which no such set is legal, by the attributes of their devices.
    pub hosts: Option<Selector>,
    /// Says where the vendor's plugin could place the pod and this claim cannot.
    pub caveat: Option<&'static str>,
}

impl Set {
    /// The devices must be one aligned group of this size.
    pub fn group(count: u32) -> Self {
        Self { match_attribute: Some(format!("{DRIVER}/group{count}")), ..Self::default() }
    }

    /// Any devices will do, but only on the hosts that this selects.
    pub fn on_hosts(hosts: Selector) -> Self {
        Self { hosts: Some(hosts), ..Self::default() }
    }

    /// The same set, with a warning for whoever asks for it.
    pub fn with_caveat(self, caveat: &'static str) -> Self {
        Self { caveat: Some(caveat), ..self }
    }

    /// The hosts on which a claim that matches on no attribute is sure to get such a set.
    pub fn hosts_without_matching(set: Result<Self, &str>) -> Selector {
        match set {
            Ok(Self { match_attribute: None, hosts, .. }) => {
                hosts.unwrap_or(Selector::Constant(true))
            }
            _ => Selector::Constant(false),
        }
    }
}

/// How a claim that does not know its hardware avoids the sets that one runtime rejects.
#[derive(Clone, Copy)]
pub struct AnySetRule {
    /// The value of `runtime` on the devices that the rule is about.
    pub runtime: &'static str,
    /// Selects the devices of which the runtime accepts any so many that one host has.
    pub devices: fn(u32) -> Selector,
    /// Whether a claim that names this vendor, runtime or model can get so many only as a group.
    pub needs_group: fn(&str, u32) -> bool,
}

/// What a node label says about the devices of a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Every node with such a device has the label, so a claim needs no selector for it.
    Implied,
    /// The label means what this CEL expression says of a device.
    Selector(String),
}

impl Condition {
    /// For a label whose values name models. `models` pairs each value with the attribute `model`.
    pub fn of_model(models: &[(&str, &str)], value: &str) -> Option<Self> {
        let (_, model) = models.iter().find(|(label, _)| *label == value)?;
        Some(Selector::equals("model", model).into())
    }
}

impl From<Selector> for Condition {
    fn from(selector: Selector) -> Self {
        Self::Selector(selector.cel())
    }
}
