//! The hosts that NeuronLink joins into one server.

use std::collections::BTreeMap;

use polydra_model::host::fact;
use polydra_model::{Host, HostError};
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    ultra_server_nodes: Option<Nodes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u64")]
enum Nodes {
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

pub struct UltraServer {
    pub id: String,
    node_id: u32,
    /// The driver's code, which is not the count of nodes.
    mode: &'static str,
}

impl UltraServer {
    /// The one of the configured size, or else the largest. `None` until the hosts have elected it.
    pub fn find(host: &Host, settings: &Settings) -> Option<Self> {
        let file = |name: &str| fact(&host.path(format!("/sys/class/neuron_device/{name}")));
        let modes = file("ultraserver_mode")?;
        let of_size = |nodes: Nodes| {
            let codes: &[_] = if nodes == Nodes::Four { &["1"] } else { &["3", "2"] };
            let either =
                |sized, plain| file(&format!("{sized}_{}", nodes as u8)).or_else(|| file(plain));
            Some(Self {
                mode: codes
                    .iter()
                    .find(|code| modes.split(',').any(|mode| mode.trim() == **code))?,
                id: either("server_id", "reservation_id")
                    .filter(|id| id.chars().any(|digit| digit != '0'))?,
                node_id: either("node_id", "node_id")?.parse().ok()?,
            })
        };
        settings
            .ultra_server_nodes
            .map_or_else(|| of_size(Nodes::Four).or_else(|| of_size(Nodes::Two)), of_size)
    }
}

/// Only where the admin says that jobs span hosts: a job on one host must not have these.
pub fn env(host: &Host, settings: &Settings) -> Result<BTreeMap<String, String>, HostError> {
    let Some(nodes) = settings.ultra_server_nodes else {
        return Ok(BTreeMap::new());
    };
    let server = UltraServer::find(host, settings).ok_or_else(|| {
        HostError::new(format!(
            "the node config asks for an UltraServer of {} nodes, and this host is in none",
            nodes as u8
        ))
    })?;
    let values = [
        ("MODE", server.mode.into()),
        ("SERVER_ID", server.id),
        ("NODE_ID", server.node_id.to_string()),
    ];
    Ok(values.map(|(name, value)| (format!("NEURON_RT_ULTRASERVER_{name}"), value)).into())
}
