//! Sets of devices for a claim that does not know its hardware.

use crate::catalog::{AnySetRule, Selector};
use crate::family::catalogs;

/// Selects the devices of which the runtime accepts any so many that one host has.
pub struct AnySet(Vec<Case>);

/// The condition for the devices of one runtime. Those of a runtime with no case always do.
struct Case {
    runtime: Selector,
    devices: Selector,
}

fn rules() -> impl Iterator<Item = AnySetRule> {
    catalogs().iter().filter_map(|catalog| catalog.conversion.any_set)
}

impl AnySet {
    /// The selector for sets of `count` devices.
    pub fn of(count: u32) -> Self {
        let case = |rule: AnySetRule| Case {
            runtime: Selector::equals("runtime", rule.runtime),
            devices: (rule.devices)(count),
        };
        Self(rules().map(case).collect())
    }

    /// The selector as a CEL expression, with a line for each runtime.
    pub fn cel(&self) -> String {
        let line = |case: &Case| format!("{} ? {} :\n", case.runtime.cel(), case.devices.cel());
        self.0.iter().map(line).collect::<String>() + "true"
    }

    /// The shorter CEL that is enough for the devices of one runtime. `None` if they need none.
    pub fn cel_for(&self, runtime: &str) -> Option<String> {
        let case = self.0.iter().find(|case| case.runtime.holds(&|_| runtime));
        case.map(|case| case.devices.cel())
    }

    /// What [`Self::cel`] gives for a device. `text` returns the device's attributes by name.
    pub fn holds<'a>(&self, text: impl Fn(&str) -> &'a str) -> bool {
        let case = self.0.iter().find(|case| case.runtime.holds(&text));
        case.is_none_or(|case| case.devices.holds(&text))
    }

    /// Whether a claim that names this vendor, runtime or model can get `count` only as a group.
    pub fn needs_group(name: &str, count: u32) -> bool {
        rules().any(|rule| (rule.needs_group)(name, count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_on_which_some_sets_are_illegal_are_kept_out() {
        let v6e = [("runtime", "xla"), ("model", "v6e"), ("group8", "a")];
        let v7x = [("runtime", "xla"), ("model", "7x"), ("group2", "a"), ("group4", "a")];
        let trn2 = [("runtime", "neuron"), ("architecture", "trn2"), ("group4", "a")];
        let core = [("runtime", "neuron"), ("architecture", "inf2"), ("partition", "core")];
        for (device, legal) in [
            (&v6e[..], &[8][..]),
            (&v7x, &[1, 4]),
            (&[trn2.as_slice(), &[("group8", "a")]].concat(), &[1, 16]),
            (&core, &[1, 24]),
            (&[("runtime", "cuda")], &Vec::from_iter(1..=32)),
        ] {
            let text = |name: &str| {
                device.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| *value)
            };
            let counts: Vec<_> = (1..=32).filter(|count| AnySet::of(*count).holds(text)).collect();
            assert_eq!(counts, legal, "{device:?}");
        }
    }
}
