//! The family's section of the node config.

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub(super) resource: Option<Resource>,
    pub(super) ultra_server_nodes: Option<Nodes>,
}

/// Whether the devices are chips or cores. They are never both, because the kubelet would count the
/// same hardware twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Resource {
    #[serde(rename = "neuron")]
    Chips,
    #[serde(rename = "neuroncore")]
    Cores,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u64")]
pub enum Nodes {
    Two = 2,
    Four = 4,
}

impl TryFrom<u64> for Nodes {
    type Error = &'static str;

    fn try_from(count: u64) -> Result<Self, Self::Error> {
        [Self::Two, Self::Four]
            .into_iter()
            .find(|nodes| *nodes as u64 == count)
            .ok_or("expected 2 or 4")
    }
}
