//! Maps from the name of a resource or a capacity to a quantity.

use std::collections::BTreeMap;
use std::ops::Deref;

use polydra_model::Quantity;
use serde::Deserialize;

/// Quantities by name. One that cannot be read counts as zero, so that a single odd object does
/// not fail the list of all the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "QuantityTexts")]
pub struct Quantities(pub BTreeMap<String, Quantity>);

/// Quantities by name, spelled as the API server has them, for a reader that may show them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct QuantityTexts(pub BTreeMap<String, String>);

/// The requests that any container may have. As in [`Quantities`], an odd one counts as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "QuantityTexts")]
pub struct HostRequests {
    /// In cores.
    pub cpu: Quantity,
    /// In bytes.
    pub memory: Quantity,
}

impl From<QuantityTexts> for HostRequests {
    fn from(texts: QuantityTexts) -> Self {
        let value = |name| texts.value(name).unwrap_or_default();
        Self { cpu: value("cpu"), memory: value("memory") }
    }
}

impl QuantityTexts {
    /// The value of one entry, or `None` if it is absent or is no quantity.
    pub fn value(&self, name: &str) -> Option<Quantity> {
        self.get(name)?.parse().ok()
    }
}

impl From<QuantityTexts> for Quantities {
    fn from(QuantityTexts(texts): QuantityTexts) -> Self {
        let parse = |(name, text): (String, String)| (name, text.parse().unwrap_or_default());
        Self(texts.into_iter().map(parse).collect())
    }
}

impl Deref for Quantities {
    type Target = BTreeMap<String, Quantity>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Deref for QuantityTexts {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
