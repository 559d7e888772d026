//! Which devices a class takes, both as selectors and as a function.

use std::collections::BTreeSet;

use polydra_model::{DRIVER, Interconnect, lenient_version, vfio};
use semver::Version;

use super::attributes::Attributes;
use super::check::{Check, has_cel, quoted};
use super::spec::{Capabilities, Implementation, Spec};
use super::stage::Stage;
use super::variant::Variant;

impl Capabilities {
    /// The conditions that these capabilities ask for, as a claim adds them to those of its class.
    /// They rule out neither partitions nor sharing.
    pub fn checks(&self) -> Vec<Check> {
        let slow = [Interconnect::Pcie.as_str(), Interconnect::None.as_str()];
        let fast = Interconnect::NAMES.iter().copied().filter(|link| !slow.contains(link));
        let listed = self.interconnect.iter().map(|link| link.as_str());
        let checks = [
            self.min_memory_gib.map(Check::MinMemory),
            self.high_speed_collective.then(|| Check::OneOf("interconnect", fast.collect())),
            (listed.len() > 0).then(|| Check::OneOf("interconnect", listed.collect())),
            self.rdma.then_some(Check::Flag("rdma", true)),
            self.ecc.then_some(Check::Flag("ecc", true)),
            self.require_partition.then_some(Check::IsSet("partition")),
            self.require_shared.then_some(Check::Flag("shared", true)),
        ];
        let precisions = self.precision.iter().copied().map(Check::Precision);
        let enforced = self.enforced.iter().copied().map(Check::Enforced);
        checks.into_iter().flatten().chain(precisions).chain(enforced).collect()
    }
}

impl Implementation {
    /// The conditions that a device must meet to match. An unknown memory size or driver version is
    /// 0, which is in no range.
    pub fn checks(&self) -> Vec<Check> {
        let is = |name, text: Option<&str>| text.map(|text| Check::Is(name, text.into()));
        let driver = self.driver_version.as_ref();
        let min_driver = driver.map(|range| {
            lenient_version(range.min.as_deref().unwrap_or_default()).max(Version::new(0, 0, 1))
        });
        let checks = [
            is("vendor", self.vendor.as_deref()),
            is("kind", self.kind.map(|kind| kind.as_str())),
            is("model", self.model.as_deref()),
            is("architecture", self.architecture.as_deref()),
            is("runtime", self.runtime.as_deref()),
            is("interconnect", self.interconnect.map(Interconnect::as_str)),
            is("stack", self.stack.as_deref()),
            self.min_memory_gib.or(self.max_memory_gib.map(|_| 1)).map(Check::MinMemory),
            self.max_memory_gib.map(Check::MaxMemory),
            min_driver.map(Check::MinDriver),
            driver
                .and_then(|range| range.below.as_deref())
                .map(lenient_version)
                .map(Check::DriverBelow),
        ];
        checks.into_iter().flatten().collect()
    }
}

/// A spec, compiled so that it can be applied to many devices.
pub struct Rules<'a> {
    capabilities: Vec<Check>,
    implementations: Vec<(&'a Implementation, Vec<Check>)>,
    /// The attributes that the implementations read. A device that lacks one belongs to none.
    required_attributes: BTreeSet<&'static str>,
    takes_any: bool,
}

impl Spec {
    /// The implementation as which a claim for the DeviceClass `variant` has the device.
    pub fn implementation_for(
        &self,
        variant: Variant,
        device: &Attributes,
    ) -> Option<&Implementation> {
        match variant {
            Variant::Implementation(name) => self.implementation(name),
            Variant::Whole | Variant::Runtime(_) => self.rules().implementation_of(device),
        }
    }

    /// Compiles the spec.
    pub fn rules(&self) -> Rules<'_> {
        let asked = &self.capabilities;
        let mut capabilities = asked.checks();
        let is_whole = !asked.allow_partitions && !asked.require_partition;
        let is_exclusive = !asked.allow_shared && !asked.require_shared;
        capabilities.push(match is_whole {
            true => Check::Is("partition", "".into()),
            false => Check::IsNot("partition", vfio::PARTITION),
        });
        capabilities.extend(is_exclusive.then_some(Check::Flag("shared", false)));
        let implementations: Vec<_> = self
            .implementations
            .iter()
            .map(|implementation| (implementation, implementation.checks()))
            .collect();
        let checks = implementations.iter().flat_map(|(_, checks)| checks);
        Rules {
            capabilities,
            required_attributes: checks.map(Check::attribute).collect(),
            implementations,
            takes_any: self.any_implementation && self.implementations.is_empty(),
        }
    }
}

impl<'a> Rules<'a> {
    /// The first implementation that matches the device, in any stage. It is `None` if none
    /// matches, or if the device lacks the capabilities.
    pub fn implementation_of(&self, device: &Attributes) -> Option<&'a Implementation> {
        if self.required_attributes.iter().any(|name| device.get(name).is_none()) {
            return None;
        }
        let first = self.implementations.iter().find(|(_, checks)| all_hold(checks, device));
        first
            .map(|(implementation, _)| *implementation)
            .filter(|_| all_hold(&self.capabilities, device))
    }

    /// Whether every DeviceClass of the class has this very condition.
    pub fn requires(&self, check: &Check) -> bool {
        self.capabilities.contains(check)
    }

    /// Whether the DeviceClass `variant` selects the device.
    pub fn selects(&self, variant: Variant, device: &Attributes) -> bool {
        if matches!(variant, Variant::Runtime(runtime) if device.text("runtime") != runtime) {
            return false;
        }
        if self.takes_any_in(variant) {
            return all_hold(&self.capabilities, device);
        }
        self.implementation_of(device).is_some_and(|implementation| offers(variant, implementation))
    }

    /// The CEL selectors of the DeviceClass `variant`. Each evaluates without error on any device.
    pub fn selectors(&self, variant: Variant) -> Vec<String> {
        let mut needs = self.capabilities.clone();
        if let Variant::Runtime(runtime) = variant {
            needs.push(Check::Is("runtime", runtime.into()));
        }
        let is_ours = format!("device.driver == {}", quoted(DRIVER));
        let mut selectors = vec![format!("{is_ours} && {}", all_cel(needs.iter().map(Check::cel)))];
        if !self.takes_any_in(variant) {
            selectors.push(format!("{is_ours} && (\n{})", self.first_match_cel(variant)));
        }
        selectors
    }

    fn takes_any_in(&self, variant: Variant) -> bool {
        self.takes_any && !matches!(variant, Variant::Implementation(_))
    }

    /// CEL for whether `variant` offers the first implementation that matches. It starts with one
    /// test for missing attributes, because a default in each condition would take a long list of
    /// implementations past the API's limit on a selector's size.
    fn first_match_cel(&self, variant: Variant) -> String {
        let last = self
            .implementations
            .iter()
            .rposition(|(implementation, _)| offers(variant, implementation));
        let deciding = self.implementations.iter().take(last.map_or(0, |last| last + 1));
        let arms = deciding.map(|(implementation, checks)| {
            let matches = all_cel(checks.iter().map(Check::cel_if_present));
            format!("{matches} ? {} :\n", offers(variant, implementation))
        });
        let has_all = all_cel(self.required_attributes.iter().copied().map(has_cel));
        format!("!({has_all}) ? false :\n{}false", arms.collect::<String>())
    }
}

fn offers(variant: Variant, implementation: &Implementation) -> bool {
    match variant {
        Variant::Whole | Variant::Runtime(_) => implementation.stage == Stage::Validated,
        Variant::Implementation(name) => {
            implementation.name == name && implementation.stage != Stage::Retired
        }
    }
}

fn all_hold(checks: &[Check], device: &Attributes) -> bool {
    checks.iter().all(|check| check.holds(device))
}

fn all_cel(conditions: impl Iterator<Item = String>) -> String {
    let conditions = Vec::from_iter(conditions);
    if conditions.is_empty() { "true".into() } else { conditions.join(" && ") }
}
