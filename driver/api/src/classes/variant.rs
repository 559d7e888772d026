//! The names of a class's DeviceClasses.

use std::collections::BTreeSet;

use polydra_model::RUNTIMES;

use super::spec::Spec;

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
    /// Every DeviceClass of the class. The list depends on neither the stages nor the fleet, so a
    /// quota that covers them all goes on doing so, until a release adds to [`RUNTIMES`].
    pub fn variants(&self) -> Vec<Variant<'_>> {
        let named = (self.implementations.iter())
            .filter_map(|implementation| implementation.runtime.as_deref());
        let runtimes: BTreeSet<_> = RUNTIMES.iter().copied().chain(named).collect();
        let implementations = self
            .implementations
            .iter()
            .map(|implementation| Variant::Implementation(&implementation.name));
        let runtimes = runtimes.into_iter().map(Variant::Runtime);
        [Variant::Whole].into_iter().chain(runtimes).chain(implementations).collect()
    }
}
