//! Which DeviceClasses select each device.

use std::collections::{BTreeSet, HashMap, HashSet};

use polydra_kubernetes::objects::DeviceClass;

use super::device::Device;
use super::program::{Interpreter, Program};
use super::split::split;
use super::verdict::Verdict;

/// The classes of each device of a list.
///
/// Devices that no selector can tell apart form a group, and each group is evaluated once. CEL
/// therefore costs the same in a fleet of any size.
pub struct Membership<'a> {
    group_of_device: Vec<usize>,
    classes_of_group: Vec<Vec<&'a str>>,
    /// The classes whose selectors cannot be evaluated on some device, and which may have more.
    pub undecided: BTreeSet<&'a str>,
}

impl<'a> Membership<'a> {
    pub fn new(classes: &[&'a DeviceClass], devices: &[Device]) -> Self {
        let sources = |class: &DeviceClass| {
            Vec::from_iter(class.spec.expressions().flat_map(split).map(|part| part.source))
        };
        let sources = Vec::from_iter(classes.iter().map(|class| sources(class)));
        let mut programs = HashMap::new();
        for source in sources.iter().flatten() {
            programs.entry(source).or_insert_with(|| Program::compile(source));
        }
        let groups = Groups::new(devices, programs.values().flatten());
        let interpreter = Interpreter::new();
        let verdicts: HashMap<_, _> = (programs.iter())
            .map(|(source, program)| (*source, interpreter.verdicts(program, &groups.examples)))
            .collect();

        let mut classes_of_group = vec![Vec::new(); groups.examples.len()];
        let mut undecided = BTreeSet::new();
        for (class, sources) in classes.iter().zip(&sources) {
            let name = class.metadata.name.as_str();
            let clauses = Vec::from_iter(sources.iter().filter_map(|source| verdicts.get(source)));
            for (group, classes) in classes_of_group.iter_mut().enumerate() {
                match clauses.iter().filter_map(|verdicts| verdicts.get(group)).min() {
                    None | Some(Verdict::Yes) => classes.push(name),
                    Some(Verdict::No | Verdict::Error(_)) => {}
                    Some(Verdict::Unknown(_)) => _ = undecided.insert(name),
                }
            }
        }
        Self { group_of_device: groups.of_device, classes_of_group, undecided }
    }

    /// The names of the classes that select the device at this index.
    pub fn classes_of(&self, device: usize) -> &[&'a str] {
        let group = self.group_of_device.get(device);
        group.and_then(|group| self.classes_of_group.get(*group)).map_or(&[], Vec::as_slice)
    }
}

/// Devices, grouped by the values that some programs read.
struct Groups<'a> {
    /// The first device of each group.
    examples: Vec<Device<'a>>,
    /// For each device, the index of its group.
    of_device: Vec<usize>,
}

impl<'a> Groups<'a> {
    fn new<'p>(devices: &[Device<'a>], programs: impl Iterator<Item = &'p Program>) -> Self {
        let reads: Option<Vec<_>> = programs.map(|program| program.reads.as_ref()).collect();
        let names: Option<HashSet<_>> =
            reads.map(|reads| reads.into_iter().flatten().map(|name| short(name)).collect());
        let is_read = |name: &str| names.as_ref().is_none_or(|names| names.contains(short(name)));
        let (mut by_view, mut examples) = (HashMap::new(), Vec::new());
        let group = |device: &Device<'a>| {
            *by_view.entry(device.view_where(is_read)).or_insert_with(|| {
                examples.push(*device);
                examples.len() - 1
            })
        };
        let of_device = devices.iter().map(group).collect();
        Self { examples, of_device }
    }
}

/// A name without its domain.
fn short(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use polydra_kubernetes::objects::Attributes;
    use serde_json::json;

    use super::*;

    #[test]
    fn devices_are_grouped_only_where_no_selector_tells_them_apart() {
        let attributes = [("a", 24), ("b", 80), ("c", 80)].map(|(id, gib)| -> Attributes {
            serde_json::from_str(&json!({"id": id, "gib": gib}).to_string()).unwrap()
        });
        let devices = attributes.each_ref().map(|values| Device::unpublished("d", values));
        for (condition, members, groups, is_decided) in [
            ("a.gib == 80", [false, true, true], 2, true),
            ("a.none == 1", [false; 3], 1, true),
            ("a['i' + 'd'] == 'c'", [false, false, true], 3, true),
            ("a.gib == 80 && a.gib.frobnicate()", [false; 3], 2, false),
        ] {
            let expression = format!("cel.bind(a, device.attributes['d'], {condition})");
            let class = json!({"spec": {"selectors": [{"cel": {"expression": expression}}]}});
            let class = serde_json::from_value(class).unwrap();
            let membership = Membership::new(&[&class], &devices);
            let found = [0, 1, 2].map(|device| !membership.classes_of(device).is_empty());
            assert_eq!(found, members, "{condition}");
            assert_eq!(membership.classes_of_group.len(), groups, "{condition}");
            assert_eq!(membership.undecided.is_empty(), is_decided, "{condition}");
        }
    }
}
