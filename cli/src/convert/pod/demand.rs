//! Reads which accelerators each container of a pod asks for.

use polydra_families::conversion::{self, Offer, Resource};
use polydra_model::Quantity;

use crate::convert::diagnostic::{Diagnostic, is_templated};
use crate::convert::yaml::Value;

pub const SECTIONS: [&str; 2] = ["limits", "requests"];
/// This is more devices than any node has.
const MAX_COUNT: u32 = 256;

/// Where a container is in its pod's spec.
#[derive(Clone, Copy, PartialEq)]
pub struct ContainerIndex {
    /// `initContainers` or `containers`.
    pub list: &'static str,
    pub index: usize,
}

/// One container's demand for one extended resource.
pub struct Demand {
    pub container: ContainerIndex,
    /// Whether it is an ordinary init container, whose devices pass to the containers after it.
    pub ends_first: bool,
    pub offer: Offer,
    pub count: u32,
    /// Where the document has the demand.
    pub offset: Option<usize>,
}

/// The pod's demands, in the order in which their containers start.
pub fn read(spec: &Value, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Demand>, Vec<Diagnostic>> {
    let (mut demands, mut errors) = (Vec::<Demand>::new(), Vec::new());
    for list in ["initContainers", "containers"] {
        for (index, container) in spec.items_of(list).iter().enumerate() {
            let Some(resources) = container.get("resources") else { continue };
            let sections = SECTIONS.iter().filter_map(|section| resources.get(section));
            for value in sections.clone().chain([resources]) {
                if value.text().is_some_and(is_templated) {
                    errors.push(Diagnostic::at(value.offset, "these resources are templated"));
                }
            }
            for (name, value) in sections.flat_map(Value::entries) {
                let (offer, count) = match entry(name, value, warnings) {
                    Ok(Some(found)) => found,
                    Ok(None) => continue,
                    Err(error) => {
                        errors.push(Diagnostic::at(value.offset, error.to_string()));
                        continue;
                    }
                };
                let position = ContainerIndex { list, index };
                match demands
                    .iter()
                    .find(|demand| demand.container == position && demand.offer == offer)
                {
                    Some(limit) if limit.count == count => {}
                    Some(limit) => errors.push(Diagnostic::at(
                        value.offset,
                        format!(
                            "{name}: the request of {count} is not the limit of {}",
                            limit.count
                        ),
                    )),
                    None => {
                        let is_sidecar = container.text_of("restartPolicy") == Some("Always");
                        let ends_first = list == "initContainers" && !is_sidecar;
                        let offset = value.offset;
                        demands.push(Demand {
                            container: position,
                            ends_first,
                            offer,
                            count,
                            offset,
                        });
                    }
                }
            }
        }
    }
    if errors.is_empty() { Ok(demands) } else { Err(errors) }
}

/// Why an entry of a container's resources cannot be converted.
#[derive(Debug, thiserror::Error)]
enum EntryError<'a> {
    #[error("the resource name {0} is templated")]
    TemplatedName(&'a str),
    #[error("{0}: the count is templated; convert the rendered manifest")]
    TemplatedCount(&'a str),
    #[error("{name}: expected a whole number from 0 to {MAX_COUNT}, not {text:?}")]
    BadCount { name: &'a str, text: &'a str },
    #[error("{name}: {reason}")]
    Refused { name: &'a str, reason: String },
}

/// The accelerator and the count that an entry asks for, or `None` if the entry stays as it is.
fn entry<'a>(
    name: &'a str,
    value: &'a Value,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Option<(Offer, u32)>, EntryError<'a>> {
    if is_templated(name) {
        return Err(EntryError::TemplatedName(name));
    }
    let text = value.text().unwrap_or_default();
    match (conversion::resource(name), count(text)) {
        (Resource::Offered(offer), Some(count)) => Ok(Some((offer, count))),
        (Resource::Unrelated, _) | (_, Some(0)) => Ok(None),
        (Resource::Offered(_), None) if is_templated(text) => Err(EntryError::TemplatedCount(name)),
        (Resource::Offered(_), None) => Err(EntryError::BadCount { name, text }),
        (Resource::Refused(reason), _) => {
            Err(EntryError::Refused { name, reason: reason.to_string() })
        }
        (Resource::Unknown, _) => {
            let text = format!("{name} is no accelerator that Polydra knows, so it stays");
            warnings.push(Diagnostic::at(value.offset, text));
            Ok(None)
        }
    }
}

/// The value of a quantity that is a whole number, such as `2`, `2.0` or `2000m`.
fn count(text: &str) -> Option<u32> {
    let quantity: Quantity = text.parse().ok()?;
    let count = quantity.to_u64().filter(|count| Quantity::from(*count) == quantity)?;
    // YAML 1.1 reads 010 as 8, where a quantity is 10, so it is not clear which was meant.
    let is_octal = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    u32::try_from(count).ok().filter(|count| *count <= MAX_COUNT && !is_octal)
}

/// An error for each accelerator in `resources` that no claim has replaced.
pub fn unconverted(resources: &Value) -> impl Iterator<Item = Diagnostic> {
    let entries = SECTIONS.iter().filter_map(|key| resources.get(key)).flat_map(Value::entries);
    entries.filter_map(|(name, value)| {
        let is_accelerator =
            matches!(conversion::resource(name), Resource::Offered(_) | Resource::Refused(_));
        let text =
            format!("{name} is not in a container of a pod template, so no claim can go with it");
        (is_accelerator && value.text().and_then(count) != Some(0))
            .then(|| Diagnostic::at(value.offset, text))
    })
}
