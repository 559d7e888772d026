//! Sets for a claim that does not know its hardware.

use super::sets::{Hosts, Rule};
use super::text_of;

/// The devices of which the runtime accepts any so many that one host has.
pub struct AnySet {
    tpu: Hosts,
    chips: Hosts,
    cores: Hosts,
}

impl AnySet {
    pub fn of(count: u32) -> Self {
        let hosts = |rule: Rule| match rule.set(count) {
            Ok(set) if set.match_attribute.is_none() => set.hosts,
            // These groups are whole hosts, so there is nothing to match on.
            Ok(_) if rule == Rule::Tpu && count > 2 => Hosts::With(format!("group{count}")),
            _ => Hosts::None,
        };
        Self { tpu: hosts(Rule::Tpu), chips: hosts(Rule::Neuron), cores: hosts(Rule::NeuronCore) }
    }

    pub fn cel(&self) -> String {
        let [tpu, chips, cores] = [&self.tpu, &self.chips, &self.cores].map(Hosts::cel);
        let neuron = if chips == cores {
            chips
        } else {
            format!(r#"({} == "" ? {chips} : {cores})"#, text_of("partition"))
        };
        let runtime = text_of("runtime");
        format!("{runtime} == \"xla\" ? {tpu} :\n{runtime} == \"neuron\" ? {neuron} :\ntrue")
    }

    /// What [`Self::cel`] says of the device with these string attributes.
    pub fn holds<'a>(&self, text: impl Fn(&str) -> &'a str) -> bool {
        match (text("runtime"), text("partition")) {
            ("xla", _) => self.tpu.holds(text),
            ("neuron", "") => self.chips.holds(text),
            ("neuron", _) => self.cores.holds(text),
            _ => true,
        }
    }

    /// Whether a claim that names this vendor, runtime or model can get `count` only as a group.
    pub fn needs_group(name: &str, count: u32) -> bool {
        let is_neuron = ["aws", "neuron", "trainium", "inferentia", "trn", "inf"]
            .iter()
            .any(|start| name.starts_with(start));
        match count {
            2 => is_neuron || ["google", "xla", "7x"].contains(&name),
            4 | 8 => is_neuron,
            _ => false,
        }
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
            let text = |name: &str| device.iter().find(|own| own.0 == name).map_or("", |own| own.1);
            let counts: Vec<_> = (1..=32).filter(|count| AnySet::of(*count).holds(text)).collect();
            assert_eq!(counts, legal, "{device:?}");
        }
    }
}
