//! Reads which accelerators each container of a pod asks for.

use polydra_api::placement::class_of_resource;
use polydra_families::conversion::{self, Offer, Resource};

use crate::manifest::{ContainerIndex, SECTIONS, count, resources};
use crate::yaml::{Diagnostic, Value, is_templated};

/// This is more devices than any node has.
const MAX_COUNT: u32 = 256;

/// One container's demand for one extended resource.
pub struct Demand {
    pub container: ContainerIndex,
    /// Whether it is an ordinary init container, whose devices pass to the containers after it.
    pub ends_first: bool,
    pub offer: Offer,
    pub count: u32,
    /// How many MiB of the one device the container asks for, if not all.
    pub memory_mib: Option<u32>,
    /// Where the document has the demand.
    pub offset: Option<usize>,
}

/// The pod's demands, in the order in which their containers start. Unless `takes_memory`, a demand
/// for part of a device's memory is an error.
pub fn read(
    spec: &Value,
    takes_memory: bool,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Demand>, Vec<Diagnostic>> {
    let (mut demands, mut errors) = (Vec::<Demand>::new(), Vec::new());
    for (container, written) in ContainerIndex::all(spec) {
        let Some(all) = written.get("resources") else { continue };
        for value in SECTIONS.iter().filter_map(|section| all.get(section)).chain([all]) {
            if value.text().is_some_and(is_templated) {
                errors.push(Diagnostic::at(value.offset, "these resources are templated"));
            }
        }
        let memory = memory(written).filter(|_| takes_memory);
        for (name, value) in resources(written) {
            if memory.is_some_and(|memory| memory.resource == name) {
                continue;
            }
            let (offer, count) = match entry(name, value, warnings) {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(error) => {
                    errors.push(Diagnostic::at(value.offset, error.to_string()));
                    continue;
                }
            };
            let is_same = |demand: &&Demand| demand.container == container && demand.offer == offer;
            match demands.iter().find(is_same) {
                Some(limit) if limit.count == count => {}
                Some(limit) => errors.push(Diagnostic::at(
                    value.offset,
                    format!("{name}: the request of {count} is not the limit of {}", limit.count),
                )),
                None => demands.push(Demand {
                    container,
                    ends_first: container.ends_first(spec),
                    memory_mib: memory
                        .filter(|memory| offer.memory_resource() == Some(memory.resource))
                        .map(|memory| memory.mib),
                    offer,
                    count,
                    offset: value.offset,
                }),
            }
        }
    }
    if errors.is_empty() { Ok(demands) } else { Err(errors) }
}

/// A container's demand for part of one device's memory.
#[derive(Clone, Copy)]
struct Memory {
    resource: &'static str,
    mib: u32,
}

/// Several shares in one claim may be of the same device, so this is `None` unless the count is 1.
fn memory(container: &Value) -> Option<Memory> {
    resources(container).find_map(|(name, value)| {
        let Resource::Offered(offer) = conversion::resource(name) else { return None };
        let resource = offer.memory_resource().filter(|_| count(value) == Some(1))?;
        let (_, amount) = resources(container).find(|(name, _)| name == resource)?;
        Some(Memory { resource, mib: count(amount).filter(|mib| *mib > 0)? })
    })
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
    match (conversion::resource(name), count(value).filter(|count| *count <= MAX_COUNT)) {
        _ if class_of_resource(name).is_some() => Ok(None),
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
