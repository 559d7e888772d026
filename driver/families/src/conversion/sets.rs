//! Asking for a number of devices so that the family's `refuse_set` lets every answer through.

use super::{quoted, text_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// Any devices, from any number of claims.
    Loose,
    /// The same, of shared devices.
    Shares,
    /// Any cards, but the variables describe one claim.
    Gaudi,
    Tpu,
    Neuron,
    NeuronCore,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    pub match_attribute: Option<String>,
    /// A CEL expression that keeps out the hosts on which no such set is legal.
    pub selector: Option<String>,
    /// Where the vendor's plugin could place the pod and this cannot.
    pub caveat: Option<&'static str>,
    /// What `selector` says.
    pub(super) hosts: Hosts,
}

/// The hosts on which a set is legal, told by the attributes of any of their devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Hosts {
    #[default]
    All,
    None,
    With(String),
    Without(&'static str),
    Of(&'static [&'static str]),
    /// Before 7x a chip works alone only if it is all that its host has.
    OfLoneTpus,
}

impl Hosts {
    pub(super) fn cel(&self) -> String {
        let lacks = |group: &str| format!(r#"{} == """#, text_of(group));
        match self {
            Self::All => "true".into(),
            Self::None => "false".into(),
            Self::With(group) => format!(r#"{} != """#, text_of(group)),
            Self::Without(group) => lacks(group),
            Self::Of([one]) => format!("{} == {}", text_of("architecture"), quoted(one)),
            Self::Of(all) => {
                let all: Vec<_> = all.iter().map(|one| quoted(one)).collect();
                format!("{} in [{}]", text_of("architecture"), all.join(", "))
            }
            Self::OfLoneTpus => {
                let alone = format!("{} && {}", lacks("group4"), lacks("group8"));
                format!(r#"{} == "7x" || ({alone})"#, text_of("model"))
            }
        }
    }

    pub(super) fn holds<'a>(&self, text: impl Fn(&str) -> &'a str) -> bool {
        match self {
            Self::All => true,
            Self::None => false,
            Self::With(group) => !text(group).is_empty(),
            Self::Without(group) => text(group).is_empty(),
            Self::Of(all) => all.contains(&text("architecture")),
            Self::OfLoneTpus => {
                text("model") == "7x" || (text("group4").is_empty() && text("group8").is_empty())
            }
        }
    }
}

const CORES: Option<&str> = Some(
    "only nodes with settings.neuron.resource: neuroncore, or a partitions rule with onDemand: \
     true, offer cores",
);

const RENAMED: Option<&str> =
    Some("only nodes whose settings.nvidia.devicePluginConfig has renameByDefault offer it");

impl Rule {
    pub(super) fn set(self, count: u32) -> Result<Set, &'static str> {
        let group =
            Set { match_attribute: Some(format!("polydra.dev/group{count}")), ..Set::default() };
        let only = |hosts: Hosts, caveat| Set {
            selector: Some(hosts.cel()),
            caveat,
            hosts,
            ..Set::default()
        };
        match (self, count) {
            (Self::Loose | Self::Gaudi, _) | (Self::Neuron, 1 | 16) => Ok(Set::default()),
            (Self::Shares, _) => Ok(Set { caveat: RENAMED, ..Set::default() }),
            (Self::Tpu, 1) => Ok(only(Hosts::OfLoneTpus, None)),
            (Self::Tpu, 2 | 4 | 8) | (Self::Neuron, 4 | 8) => Ok(group),
            (Self::Tpu, _) => Err("libtpu takes 1, 2, 4 or 8 chips"),
            (Self::Neuron, 2) => {
                Ok(Set { caveat: Some("only Inferentia hosts have pairs of chips"), ..group })
            }
            // A host of twelve has only four chips outside its group of eight.
            (Self::Neuron, 6) => Ok(only(
                Hosts::Without("group8"),
                Some("six chips come only as the whole of a host"),
            )),
            (Self::Neuron, 12) => Ok(only(
                Hosts::Of(&["inf2"]),
                Some("twelve chips come only as the whole of an Inferentia 2 host"),
            )),
            (Self::Neuron, _) => Err("the Neuron runtime needs connected chips, which a claim \
                                      can ask for only as 1, 2, 4, 6, 8, 12 or 16"),
            (Self::NeuronCore, 1) => Ok(Set { caveat: CORES, ..Set::default() }),
            (Self::NeuronCore, 2 | 4 | 8) => Ok(Set { caveat: CORES, ..group }),
            // The whole of the largest host of that chip.
            (Self::NeuronCore, 24) => Ok(only(Hosts::Of(&["inf2"]), CORES)),
            (Self::NeuronCore, 32) => Ok(only(Hosts::Of(&["trn1"]), CORES)),
            (Self::NeuronCore, _) => Err("the Neuron runtime needs consecutive cores, which a \
                                          claim can ask for only as 1, 2, 4, 8, 24 or 32"),
        }
    }
}
