//! Which devices a class takes, both as selectors and as a function.

use std::collections::BTreeSet;

use polydra_model::{DRIVER, Interconnect, lenient_version};
use semver::Version;

use crate::classes::check::has_cel;
use crate::classes::{
    Attributes, Capabilities, Check, Implementation, Spec, Stage, Variant, quoted,
};

impl Capabilities {
    /// Only what is asked for, as a claim adds it to its class. Partitions and sharing are left out.
    pub fn checks(&self) -> Vec<Check> {
        let slow = [Interconnect::Pcie.as_str(), Interconnect::None.as_str()];
        let fast = Interconnect::NAMES.iter().copied().filter(|word| !slow.contains(word));
        let listed = self.interconnect.iter().map(|link| link.as_str());
        let checks = [
            self.min_memory_gib.map(Check::MinMemory),
            self.high_speed_collective.then(|| Check::OneOf("interconnect", fast.collect())),
            (listed.len() > 0).then(|| Check::OneOf("interconnect", listed.collect())),
            self.rdma.then_some(Check::Flag("rdma", true)),
            self.ecc.then_some(Check::Flag("ecc", true)),
        ];
        let precisions = self.precision.iter().copied().map(Check::Precision);
        checks.into_iter().flatten().chain(precisions).collect()
    }
}

impl Implementation {
    /// An unknown memory size or driver version is 0, which is in no range.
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

/// A spec, made ready to judge many devices.
pub struct Rules<'a> {
    capabilities: Vec<Check>,
    implementations: Vec<(&'a Implementation, Vec<Check>)>,
    /// The attributes that the implementations read. A device that lacks one belongs to none.
    telling: BTreeSet<&'static str>,
    takes_any: bool,
}

impl Spec {
    pub fn rules(&self) -> Rules<'_> {
        let asked = &self.capabilities;
        let mut capabilities = asked.checks();
        capabilities.extend((!asked.allow_partitions).then(|| Check::Is("partition", "".into())));
        capabilities.extend((!asked.allow_shared).then_some(Check::Flag("shared", false)));
        let implementations: Vec<_> =
            self.implementations.iter().map(|own| (own, own.checks())).collect();
        let checks = implementations.iter().flat_map(|(_, checks)| checks);
        Rules {
            capabilities,
            telling: checks.map(Check::attribute).collect(),
            implementations,
            takes_any: self.any_implementation && self.implementations.is_empty(),
        }
    }
}

impl<'a> Rules<'a> {
    /// The first that matches, in any stage. `None` too for a device without the capabilities.
    pub fn implementation_of(&self, device: &Attributes) -> Option<&'a Implementation> {
        if self.telling.iter().any(|name| device.get(name).is_none()) {
            return None;
        }
        let first = self.implementations.iter().find(|(_, checks)| all_hold(checks, device));
        first.map(|(own, _)| *own).filter(|_| all_hold(&self.capabilities, device))
    }

    /// Whether that DeviceClass selects the device.
    pub fn selects(&self, variant: Variant, device: &Attributes) -> bool {
        if matches!(variant, Variant::Runtime(runtime) if device.text("runtime") != runtime) {
            return false;
        }
        if self.takes_any_in(variant) {
            return all_hold(&self.capabilities, device);
        }
        self.implementation_of(device).is_some_and(|own| offers(variant, own))
    }

    /// The CEL expressions of that DeviceClass. Each evaluates on any device.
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

    /// One test for missing attributes comes first. A default in each term would make a long list of
    /// implementations pass the API's limit on a selector's size.
    fn first_match_cel(&self, variant: Variant) -> String {
        let last = self.implementations.iter().rposition(|(own, _)| offers(variant, own));
        let deciding = self.implementations.iter().take(last.map_or(0, |last| last + 1));
        let arms = deciding.map(|(implementation, checks)| {
            let matches = all_cel(checks.iter().map(Check::cel_if_present));
            format!("{matches} ? {} :\n", offers(variant, implementation))
        });
        let has_all = all_cel(self.telling.iter().copied().map(has_cel));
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

fn all_cel(terms: impl Iterator<Item = String>) -> String {
    let terms = Vec::from_iter(terms);
    if terms.is_empty() { "true".into() } else { terms.join(" && ") }
}
