//! A pod's containers, and their resources.

use polydra_model::Quantity;

use crate::yaml::{Diagnostic, Value};

pub const SECTIONS: [&str; 2] = ["limits", "requests"];

/// Where a container is in its pod's spec.
#[derive(Clone, Copy, PartialEq)]
pub struct ContainerIndex {
    /// `initContainers` or `containers`.
    pub list: &'static str,
    pub index: usize,
}

impl ContainerIndex {
    /// The containers of a pod spec, in the order in which they start.
    pub fn all(spec: &Value) -> impl Iterator<Item = (Self, &Value)> {
        ["initContainers", "containers"].into_iter().flat_map(|list| {
            let containers = spec.items_of(list).iter().enumerate();
            containers.map(move |(index, container)| (Self { list, index }, container))
        })
    }

    pub fn get(self, spec: &Value) -> Option<&Value> {
        spec.items_of(self.list).get(self.index)
    }

    pub fn get_mut(self, spec: &mut Value) -> Result<&mut Value, Diagnostic> {
        spec.make(&[self.list, &self.index.to_string()])
    }

    pub fn name(self, spec: &Value) -> &str {
        self.get(spec).and_then(|container| container.text_of("name")).unwrap_or_default()
    }

    /// Whether it is an ordinary init container, whose devices pass to the containers after it.
    pub fn ends_first(self, spec: &Value) -> bool {
        let policy = self.get(spec).and_then(|container| container.text_of("restartPolicy"));
        self.list == "initContainers" && policy != Some("Always")
    }

    /// Takes a resource out of the container's limits and requests.
    pub fn remove(self, spec: &mut Value, resource: &str) -> Result<(), Diagnostic> {
        let container = self.get_mut(spec)?;
        SECTIONS.iter().for_each(|section| container.prune(&["resources", section, resource]));
        Ok(())
    }
}

/// The entries of a container's limits, and then those of its requests.
pub fn resources(container: &Value) -> impl Iterator<Item = &(String, Value)> {
    let sections = SECTIONS.iter().filter_map(|section| container.at(&["resources", section]));
    sections.flat_map(Value::entries)
}

/// The value of a quantity that is a whole number, such as `2`, `2.0` or `2000m`.
pub fn count(value: &Value) -> Option<u32> {
    let text = value.text()?;
    let quantity: Quantity = text.parse().ok()?;
    let count = quantity.to_u64().filter(|count| Quantity::from(*count) == quantity)?;
    // YAML 1.1 reads 010 as 8, where a quantity is 10, so it is not clear which was meant.
    let is_octal = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    u32::try_from(count).ok().filter(|_| !is_octal)
}

/// Gives a pod spec a claim of this name from a template, and has these containers use it.
pub fn use_claim(
    spec: &mut Value,
    name: &str,
    template: &str,
    containers: &[ContainerIndex],
) -> Result<(), Diagnostic> {
    let name = ("name", Value::from(name));
    let source = ("resourceClaimTemplateName", template.into());
    spec.push(&["resourceClaims"], Value::map([name.clone(), source]))?;
    containers.iter().try_for_each(|container| {
        container.get_mut(spec)?.push(&["resources", "claims"], Value::map([name.clone()]))
    })
}
