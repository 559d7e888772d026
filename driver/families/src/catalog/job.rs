//! What a runtime needs of a job whose pods run on several hosts.

use std::collections::BTreeMap;
use std::ops::Range;

/// The rule of a runtime for which all the hosts of a fabric are one machine. A job must then have
/// every device of its fabric, and each pod must be told of the others.
pub struct JobRule {
    /// The `runtime` attribute of the devices that the rule is for.
    pub runtime: &'static str,
    /// How many devices a fabric has, given its nodes' label `polydra.dev/topology`.
    pub fabric_size: fn(topology: &str) -> Option<usize>,
    /// The variables for one pod. `hosts` has every pod's DNS name, in the order of their ranks.
    pub variables: fn(model: &str, rank: usize, hosts: &[String]) -> BTreeMap<String, String>,
}

/// The rule of a runtime whose jobs each need a [channel](polydra_model::channels) in their fabric.
pub struct ChannelRule {
    /// The `runtime` attribute of the devices that the rule is for.
    pub runtime: &'static str,
    /// The numbers that a job may get.
    pub numbers: Range<u32>,
}
