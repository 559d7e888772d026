//! What each container of a pod asks for.

use polydra_families::conversion::{self, Offer, Resource};

use crate::convert::note::{Note, is_templated};
use crate::convert::yaml::Value;

pub const SECTIONS: [&str; 2] = ["limits", "requests"];
/// More than any node has.
const MOST: u32 = 256;

/// A container, by its list and its place in that.
pub type Place = (&'static str, usize);

pub struct Demand {
    pub container: Place,
    /// An ordinary init container, whose devices go on to the containers after it.
    pub ends_first: bool,
    pub offer: Offer,
    pub count: u32,
    pub at: Option<usize>,
}

/// In the order in which the containers start.
pub fn read(spec: &Value, warnings: &mut Vec<Note>) -> Result<Vec<Demand>, Vec<Note>> {
    let (mut demands, mut errors) = (Vec::<Demand>::new(), Vec::new());
    for list in ["initContainers", "containers"] {
        for (index, container) in spec.items_of(list).iter().enumerate() {
            let Some(resources) = container.get("resources") else { continue };
            let sections = SECTIONS.iter().filter_map(|section| resources.get(section));
            for value in sections.clone().chain([resources]) {
                if value.text().is_some_and(is_templated) {
                    errors.push(Note::at(value.at, "these resources are templated"));
                }
            }
            for (name, value) in sections.flat_map(Value::entries) {
                let (offer, count) = match entry(name, value, warnings) {
                    Ok(Some(found)) => found,
                    Ok(None) => continue,
                    Err(text) => {
                        errors.push(Note::at(value.at, text));
                        continue;
                    }
                };
                let place = (list, index);
                match demands.iter().find(|d| d.container == place && d.offer == offer) {
                    Some(limit) if limit.count == count => {}
                    Some(limit) => errors.push(Note::at(
                        value.at,
                        format!(
                            "{name}: the request of {count} is not the limit of {}",
                            limit.count
                        ),
                    )),
                    None => {
                        let is_sidecar = container.text_of("restartPolicy") == Some("Always");
                        let ends_first = list == "initContainers" && !is_sidecar;
                        let at = value.at;
                        demands.push(Demand { container: place, ends_first, offer, count, at });
                    }
                }
            }
        }
    }
    if errors.is_empty() { Ok(demands) } else { Err(errors) }
}

fn entry(
    name: &str,
    value: &Value,
    warnings: &mut Vec<Note>,
) -> Result<Option<(Offer, u32)>, String> {
    if is_templated(name) {
        return Err(format!("the resource name {name} is templated"));
    }
    let text = value.text().unwrap_or_default();
    match (conversion::resource(name), count(text)) {
        (Resource::Offered(offer), Some(count)) => Ok(Some((offer, count))),
        (Resource::Unrelated, _) | (_, Some(0)) => Ok(None),
        (Resource::Offered(_), None) if is_templated(text) => {
            Err(format!("{name}: the count is templated; convert the rendered manifest"))
        }
        (Resource::Offered(_), None) => {
            Err(format!("{name}: expected a whole number from 0 to {MOST}, not {text:?}"))
        }
        (Resource::Refused(why), _) => Err(format!("{name}: {why}")),
        (Resource::Unknown, _) => {
            let text = format!("{name} is no accelerator that Polydra knows, so it stays");
            warnings.push(Note::at(value.at, text));
            Ok(None)
        }
    }
}

/// A quantity that is a whole number: `2`, `2.0` or `2000m`.
fn count(text: &str) -> Option<u32> {
    let whole = match text.split_once('.') {
        Some((whole, fraction)) => fraction.bytes().all(|digit| digit == b'0').then_some(whole)?,
        None => text.strip_suffix("000m").unwrap_or(text),
    };
    // YAML 1.1 reads 010 as 8.
    let is_octal = whole.len() > 1 && whole.starts_with('0');
    whole.parse().ok().filter(|count| *count <= MOST && !is_octal)
}

/// The accelerators in `resources` that no claim has replaced.
pub fn strays(resources: &Value) -> impl Iterator<Item = Note> {
    let entries = SECTIONS.iter().filter_map(|key| resources.get(key)).flat_map(Value::entries);
    entries.filter_map(|(name, value)| {
        let is_accelerator =
            matches!(conversion::resource(name), Resource::Offered(_) | Resource::Refused(_));
        let text =
            format!("{name} is not in a container of a pod template, so no claim can go with it");
        (is_accelerator && value.text().and_then(count) != Some(0))
            .then(|| Note::at(value.at, text))
    })
}
