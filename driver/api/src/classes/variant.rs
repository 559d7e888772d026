//! The names of a class's DeviceClasses.

use std::collections::BTreeSet;

use polydra_model::RUNTIMES;

use super::spec::Spec;
use super::stage::Stage;

/// The label that every generated DeviceClass has. Its value is the name of the AcceleratorClass.
pub const CLASS_LABEL: &str = "polydra.dev/class";

/// One of the DeviceClasses of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant<'a> {
    /// `CLASS`: every validated implementation.
    Whole,
    /// `CLASS.runtime.RUNTIME`: the devices of validated implementations that have one runtime.
    Runtime(&'a str),
    /// `CLASS.impl.NAME`: one implementation, unless it is retired.
    Implementation(&'a str),
}

impl<'a> Variant<'a> {
    /// The name of this DeviceClass, for the AcceleratorClass named `class`.
    pub fn name(self, class: &str) -> String {
        match self {
            Self::Whole => class.to_owned(),
            Self::Runtime(runtime) => format!("{class}.runtime.{runtime}"),
            Self::Implementation(name) => format!("{class}.impl.{name}"),
        }
    }

    /// The AcceleratorClass and the variant that a DeviceClass of this name would be, or `None` if
    /// no generated one has such a name. No part of a generated name has a dot.
    pub fn parse(device_class: &'a str) -> Option<(&'a str, Self)> {
        match device_class.split('.').collect::<Vec<_>>()[..] {
            [class] => Some((class, Self::Whole)),
            [class, "runtime", runtime] => Some((class, Self::Runtime(runtime))),
            [class, "impl", name] => Some((class, Self::Implementation(name))),
            _ => None,
        }
    }
}

impl Spec {
    /// Every DeviceClass of the class.
    ///
    /// One missing DeviceClass fails a whole `firstAvailable` list. So the names do not depend on
    /// the fleet, and a change of stage keeps each name that some namespace may still use.
    pub fn variants(&self) -> Vec<Variant<'_>> {
        let implementations = (self.implementations.iter())
            .filter(|listed| listed.stage != Stage::Retired || !listed.namespaces.is_empty())
            .map(|listed| Variant::Implementation(&listed.name));
        let runtimes = self.possible_runtimes().into_iter().map(Variant::Runtime);
        [Variant::Whole].into_iter().chain(runtimes).chain(implementations).collect()
    }

    /// An implementation that names no runtime may have any, since a custom device can declare any
    /// vendor and model.
    fn possible_runtimes(&self) -> BTreeSet<&str> {
        let named = || self.implementations.iter().map(|listed| listed.runtime.as_deref());
        let is_open = self.any_implementation || named().any(|runtime| runtime.is_none());
        let built_in = RUNTIMES.iter().copied().filter(|_| is_open);
        built_in.chain(named().flatten()).collect()
    }
}
